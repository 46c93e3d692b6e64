"""The names that Airflow moved into its task SDK after version 3.1. Import them from here.

Newer versions warn about the old places.
"""

from typing import TYPE_CHECKING

import airflow

if TYPE_CHECKING or not airflow.__version__.startswith("3.1."):
    from airflow.sdk import CronTriggerTimetable, conf
    from airflow.sdk.configuration import get_custom_secret_backend
    from airflow.sdk.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowRescheduleException,
        AirflowSkipException,
    )
else:
    from airflow.configuration import conf, get_custom_secret_backend
    from airflow.exceptions import (
        AirflowException,
        AirflowFailException,
        AirflowNotFoundException,
        AirflowRescheduleException,
        AirflowSkipException,
    )
    from airflow.timetables.trigger import CronTriggerTimetable

__all__ = [
    "AirflowException",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowRescheduleException",
    "AirflowSkipException",
    "CronTriggerTimetable",
    "conf",
    "get_custom_secret_backend",
]
