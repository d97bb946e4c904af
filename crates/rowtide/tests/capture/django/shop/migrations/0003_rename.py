from django.db import migrations


class Migration(migrations.Migration):
    dependencies = (("shop", "0002_add"),)
    operations = (migrations.RenameField("Order", "item", "title"),)
