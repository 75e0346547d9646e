"""All that touches Celery, kombu and Flower's pages."""
