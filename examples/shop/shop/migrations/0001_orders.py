from django.conf import settings
from django.db import migrations, models


def add_a_customer(apps: migrations.state.StateApps, _: object) -> None:
    customer = apps.get_model(settings.AUTH_USER_MODEL).objects.create(username="demo", email="demo@example.com")
    for item, euros in (("Teapot", 30), ("Samovar", 250)):
        apps.get_model("shop", "Order").objects.create(customer=customer, item=item, euros=euros)


class Migration(migrations.Migration):
    dependencies = (("auth", "0012_alter_user_first_name_max_length"),)
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("customer", models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)),
                ("item", models.CharField(max_length=100)),
                ("euros", models.IntegerField()),
                ("status", models.CharField(max_length=20, default="paid")),
            ],
        ),
        migrations.RunPython(add_a_customer),
    )
