-- The login that tiptoe needs. Run it as a superuser in the database named postgres:
--   psql -d postgres -v password=... -f role.sql
CREATE ROLE tiptoe LOGIN REPLICATION PASSWORD :'password';
GRANT pg_read_all_settings TO tiptoe;
GRANT CONNECT ON DATABASE :"DBNAME" TO tiptoe;

SELECT current_setting('server_version_num')::int < 150000 AS is_14 \gset
\if :is_14
GRANT EXECUTE ON FUNCTION pg_start_backup(text, boolean, boolean), pg_stop_backup(boolean, boolean) TO tiptoe;
\else
GRANT EXECUTE ON FUNCTION pg_backup_start(text, boolean), pg_backup_stop(boolean) TO tiptoe;
\endif
