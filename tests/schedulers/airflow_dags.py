"""DAGs with each sort of schedule. A task misbehaves once the file `broken` is in Airflow's home."""

from datetime import timedelta

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset
from airflow.timetables.trigger import MultipleCronTriggerTimetable

START = pendulum.datetime(2024, 1, 1, tz="Asia/Shanghai")
IS_BROKEN = 'test -e "$AIRFLOW_HOME/broken"'

for name, schedule, command in [
    ("steady", "* * * * *", "true"),
    ("failing", timedelta(minutes=1), f"! {IS_BROKEN}"),
    ("hanging", "* * * * *", f"if {IS_BROKEN}; then sleep 3600; fi"),
    ("paused", "* * * * *", "true"),
]:
    with DAG(name, schedule=schedule, start_date=START, max_active_runs=2):
        BashOperator(task_id="work", bash_command=command)

for name, schedule, start in [
    ("daily", "0 9 * * *", START),
    ("twice_daily", MultipleCronTriggerTimetable("0 9 * * *", "30 21 * * *", timezone="Asia/Shanghai"), START),
    ("future", "0 9 * * *", pendulum.datetime(2036, 1, 1)),
    ("manual", None, START),
    ("once", "@once", START),
    ("on_asset", [Asset("orders")], START),
]:
    with DAG(name, schedule=schedule, start_date=start):
        EmptyOperator(task_id="work")

with DAG("once_failing", schedule="@once", start_date=START):
    BashOperator(task_id="work", bash_command="false")
