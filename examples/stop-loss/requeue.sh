#!/bin/sh
# Moves a stuck task back to the queue. Usage: requeue.sh -- TASK
#
# A crash can make roundsman deliver an alert twice, always under the same id. The archive entry of
# that id shows that it has been acted on, even if the task has been picked up again since.
set -eu
[ "$1" != "--" ] || shift
task=$1
archive="queue/archive/$ROUNDSMAN_ALERT_ID.json"

[ ! -e "$archive" ] || exit 0
mkdir -p queue/archive queue/pending
[ ! -e "queue/running/$task.json" ] || mv "queue/running/$task.json" "queue/pending/$task.json"
# The alert, with its snapshot, comes on standard input.
cat >"$archive"
