"""Requests in, predictions out: admission, queues, batches and the model registry."""
