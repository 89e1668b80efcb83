"""Stands for `tests/common.py`, which Dramatiq's source package leaves out."""

import pika

RABBITMQ_USERNAME = RABBITMQ_PASSWORD = "guest"
RABBITMQ_CREDENTIALS = pika.PlainCredentials(RABBITMQ_USERNAME, RABBITMQ_PASSWORD)


def skip_unless_rabbit_mq(test: object) -> object:
    return test
