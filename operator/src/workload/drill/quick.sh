#!/bin/sh
# This follows checks.sh. It runs in the database's own image, as the superuser of a server that has been opened.

step "amcheck failed" pg_amcheck --all --install-missing --heapallindexed --schema=pg_catalog
if [ -n "${DRILL_SQL:-}" ]; then
  step "cannot add a role" psql --no-psqlrc --command="CREATE ROLE tiptoe_drill_reader LOGIN BYPASSRLS IN ROLE pg_read_all_data"
  step "quickDrill.sql failed" users_check
fi
