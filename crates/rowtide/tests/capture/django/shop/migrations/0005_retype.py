from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("shop", "0004_drop"),)
    operations = (
        migrations.AlterField("Order", "quantity", models.CharField(max_length=20)),
    )
