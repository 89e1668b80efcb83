"""A bounded queue, a pool of workers that may fail, retries with backoff, and dead letters."""

import tempfile
import threading
import time

import spillq

JOBS, WORKERS = 500, 4

backoff = spillq.Backoff(0.01, limit=1)


def handle(job: spillq.Delivery) -> None:
    """Every tenth job fails at first, and every hundredth always does."""
    number = int(job.body)
    time.sleep(0.002)
    if number % 100 == 0 or (number % 10 == 0 and job.delivery_count == 1):
        raise OSError("the service behind it is down")


def work(consumer: spillq.Consumer) -> None:
    for job in consumer:
        try:
            handle(job)
        except OSError:
            consumer.requeue(job, delay=backoff.delay(job.delivery_count))
        else:
            consumer.ack(job)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, spillq.open(directory) as store:
        failed = store.declare_queue("failed")
        jobs = store.declare_queue(
            "jobs",
            max_length=50,
            overflow="block",
            delivery_limit=3,
            dead_letter_exchange="",
            dead_letter_routing_key="failed",
        )
        # If a worker hangs, its job goes to another when the lease ends.
        with store.consumer(jobs, prefetch=WORKERS, lease=30) as consumer:
            pool = [threading.Thread(target=work, args=(consumer,)) for _ in range(WORKERS)]
            for thread in pool:
                thread.start()
            with store.producer() as producer:
                for number in range(1, JOBS + 1):
                    producer.enqueue(jobs, b"%d" % number)
            while jobs.stats().acked + len(failed) < JOBS:
                time.sleep(0.01)
        for thread in pool:
            thread.join()

        stats = jobs.stats()
        print(f"{stats.acked} done in {stats.delivered} deliveries.")
        print("Given up on:", *sorted(int(letter.body) for letter in failed.browse()))
        print(f"The producer was held back for {stats.blocked_seconds:.2f} s.")


if __name__ == "__main__":
    main()
