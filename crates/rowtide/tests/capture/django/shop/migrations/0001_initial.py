from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", models.AutoField(primary_key=True)),
                ("item", models.CharField(max_length=20, unique=True)),
                ("quantity", models.IntegerField()),
                ("fax", models.TextField(null=True)),
            ],
        ),
    )
