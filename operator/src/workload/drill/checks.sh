#!/bin/sh
# What both kinds of drill start with.
set -u
# These outrank a database's and a role's own settings.
export PGOPTIONS="-c statement_timeout=0 -c lock_timeout=0 -c default_transaction_read_only=off"
cd "$SCRATCH" || exit 1

# step WHAT COMMAND...
step() {
  what=$1
  shift
  "$@" >output 2>&1 && return
  cat output
  { echo "$what: $(head -c 1500 output)"; grep -sE 'FATAL|PANIC' log | tail -n 2; } >"${RESULT_FILE:-/dev/termination-log}"
  exit 1
}

# Runs the policy's SQL as a role that can read every table, and do nothing else.
users_check() {
  psql --no-psqlrc --quiet --set=ON_ERROR_STOP=1 --set=name="${DRILL_DATABASE:-postgres}" <<SQL || return
GRANT CONNECT ON DATABASE :"name" TO tiptoe_drill_reader;
SQL
  # The blank keeps a leading backslash from being taken for one of psql's own commands.
  PGUSER=tiptoe_drill_reader PGDATABASE=${DRILL_DATABASE:-postgres} \
    psql --no-psqlrc --no-align --tuples-only --pset=null=NULL --set=VERBOSITY=terse --command=" $DRILL_SQL" >rows || return
  case $(tail -n 1 rows | cut -d '|' -f 1) in
    f | NULL) echo "its last row is false or null" && return 1 ;;
  esac
}
