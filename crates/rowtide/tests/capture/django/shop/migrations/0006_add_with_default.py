from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("shop", "0005_retype"),)
    operations = (
        migrations.AddField("Order", "status", models.TextField(default="new")),
    )
