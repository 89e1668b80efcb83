"""What an operator sees and changes, in the forms of RabbitMQ's definitions and HTTP API."""
