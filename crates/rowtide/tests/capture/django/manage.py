"""Runs Django's commands on the database that ROWTIDE_DB names."""

import os
from urllib.parse import urlparse

from django.conf import settings
from django.core.management import execute_from_command_line


def database(location: str) -> dict[str, object]:
    url = urlparse(location)
    if not url.scheme:
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": location}
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.path.lstrip("/"),
        "USER": url.username,
        "HOST": url.hostname,
        "PORT": url.port,
    }


settings.configure(
    DATABASES={"default": database(os.environ["ROWTIDE_DB"])},
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "shop"],
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
)
execute_from_command_line()
