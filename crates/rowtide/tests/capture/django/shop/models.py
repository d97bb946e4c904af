from django.db import models


class Order(models.Model):
    title = models.CharField(max_length=20, unique=True)
    quantity = models.CharField(max_length=20)
    colour = models.TextField(null=True)
    status = models.TextField(default="new")
