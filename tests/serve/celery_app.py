"""An ordinary Celery application. The broker's URL comes from CELERY_BROKER_URL."""

import time

from celery import Celery

app = Celery("celery_app", backend="rpc://")
app.conf.worker_prefetch_multiplier = 4


@app.task
def add(left, right):
    return left + right


@app.task
def tell_time():
    return time.time()


@app.task(bind=True)
def fail_twice(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.05)
    return self.request.retries
