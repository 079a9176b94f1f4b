from urllib.parse import urlsplit

import django
import pymysql
from django.conf import settings
from django.db import connection, models, transaction

pymysql.install_as_MySQLdb()
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.mysql"}})
django.setup()


class Customer(models.Model):
    email = models.CharField(max_length=40)
    credit = models.DecimalField(max_digits=8, decimal_places=2)

    class Meta:
        app_label, db_table = "shop", "customer"


class Purchase(models.Model):
    customer = models.ForeignKey(Customer, models.DO_NOTHING)
    total = models.DecimalField(max_digits=8, decimal_places=2)
    details = models.JSONField()

    class Meta:
        app_label, db_table = "shop", "purchase"


def handle(database_url, number):
    url = urlsplit(database_url)
    account = {"USER": url.username, "PASSWORD": url.password or "", "NAME": url.path[1:]}
    connection.settings_dict.update(account, HOST=url.hostname, PORT=url.port, OPTIONS={"ssl_disabled": True})
    with transaction.atomic():
        buyers = Customer.objects.select_for_update()
        buyer, _ = buyers.get_or_create(email=f"BUYER{number % 7}@example.com", defaults={"credit": 50})
        purchase = Purchase.objects.create(customer=buyer, total=number, details={"gift": number % 2 == 0})
        buyers.filter(id=buyer.id).update(credit=models.F("credit") - number)
        gifts = Purchase.objects.filter(details__gift=True).aggregate(total=models.Sum("total"))
        in_debt = list(Customer.objects.filter(credit__lt=0).order_by("id").values_list("email", "credit"))
    connection.close()
    return purchase.id, gifts, in_debt
