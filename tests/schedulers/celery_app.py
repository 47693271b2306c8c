"""A Django project and its Celery app in one module. Run as a script, it is the project's manage.py."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pymysql
from celery import Celery

os.environ["DJANGO_SETTINGS_MODULE"] = "celery_app"
pymysql.install_as_MySQLdb()

url = urlsplit(os.environ["DATABASE_URL"])
engine = {"sqlite": "sqlite3", "postgres": "postgresql", "mysql": "mysql"}[url.scheme]
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{engine}",
        "NAME": url.path if url.scheme == "sqlite" else url.path[1:],
        "HOST": url.hostname,
        "PORT": url.port,
        "USER": url.username,
    }
}
INSTALLED_APPS = ["django_celery_beat", "django_celery_results"]
SECRET_KEY = "for a test"
USE_TZ = True
TIME_ZONE = CELERY_TIMEZONE = "Asia/Shanghai"
CELERY_BROKER_URL = os.environ["BROKER_URL"]
CELERY_RESULT_BACKEND = "django-db"
CELERY_RESULT_EXTENDED = CELERY_TASK_TRACK_STARTED = "PLAIN_RESULTS" not in os.environ
CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"

app = Celery("celery_app")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task(name="work")
def work(name):
    if Path("broken").exists() and name == "failing":
        raise RuntimeError("broken on purpose")
    # Only one run hangs, or the runs would take every worker.
    if Path("broken").exists() and name == "hanging" and not Path("hung").exists():
        Path("hung").touch()
        time.sleep(3600)


def create_tasks():
    from django.utils.timezone import now
    from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask

    often = IntervalSchedule.objects.create(every=15, period="seconds")
    for name in ["steady", "failing", "hanging", "paused"]:
        PeriodicTask.objects.create(name=name, task="work", args=f'["{name}"]', interval=often)
    friday_13th = CrontabSchedule.objects.create(minute=0, hour=9, day_of_month=13, day_of_week="fri")
    PeriodicTask.objects.create(name="rare", task="work", args='["rare"]', crontab=friday_13th)
    tomorrow = now() + timedelta(days=1)
    PeriodicTask.objects.create(name="later", task="work", args='["later"]', interval=often, start_time=tomorrow)

    # No worker listens to this queue, so the task is sent and never runs.
    soon = ClockedSchedule.objects.create(clocked_time=now())
    PeriodicTask.objects.create(name="lost", task="work", args='["lost"]', clocked=soon, one_off=True, queue="unheard")


def move_clocked_tasks():
    """Makes two tasks that have succeeded once and are now set for tomorrow. A person has switched one of them off."""
    from django.utils.timezone import now
    from django_celery_beat.models import ClockedSchedule, PeriodicTask

    tomorrow = ClockedSchedule.objects.create(clocked_time=now() + timedelta(days=1))
    for name, enabled in [("withdrawn", False), ("moved", True)]:
        PeriodicTask.objects.create(name=name, task="work", clocked=tomorrow, one_off=True, enabled=enabled)
        app.send_task("work", [name], headers={"periodic_task_name": name})


def pause():
    from django_celery_beat.models import PeriodicTask

    task = PeriodicTask.objects.get(name="paused")
    task.enabled = False
    task.save()


if __name__ == "__main__":
    from django.core.management import execute_from_command_line

    execute_from_command_line(sys.argv)
