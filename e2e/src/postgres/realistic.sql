-- Tables that look like those of a real database. A :scale of 200 makes about 3 GB.
-- :tpchgen names the generator of TPC-H's rows, and :dictionary a gzipped English text.
SELECT setseed(0.5);

CREATE TABLE customer (
    custkey int, name varchar(25), address varchar(40), nationkey int, phone char(15), acctbal numeric(15, 2),
    mktsegment char(10), comment varchar(117)
);
CREATE TABLE part (
    partkey int, name varchar(55), mfgr char(25), brand char(10), type varchar(25), size int, container char(10),
    retailprice numeric(15, 2), comment varchar(23)
);
CREATE TABLE partsupp (partkey int, suppkey int, availqty int, supplycost numeric(15, 2), comment varchar(199));
CREATE TABLE orders (
    orderkey bigint, custkey int, orderstatus char(1), totalprice numeric(15, 2), orderdate date, orderpriority char(15),
    clerk char(15), shippriority int, comment varchar(79)
);
CREATE TABLE lineitem (
    orderkey bigint, partkey int, suppkey int, linenumber int, quantity numeric(15, 2), extendedprice numeric(15, 2),
    discount numeric(15, 2), tax numeric(15, 2), returnflag char(1), linestatus char(1), shipdate date, commitdate date,
    receiptdate date, shipinstruct char(25), shipmode char(10), comment varchar(44)
);
SELECT format('COPY %I FROM PROGRAM %L (FORMAT csv, HEADER)', name, command)
FROM unnest('{customer,part,partsupp,orders,lineitem}'::text[]) AS name,
    format('%s csv --quiet --stdout --scale-factor=%s --tables=%s', :'tpchgen', :scale / 200.0, name) AS command \gexec

CREATE TABLE documents AS
SELECT
    gen_random_uuid() AS id,
    timestamptz '2026-01-01' + (n + random()) * interval '2 s' AS created_at,
    (random() ^ 3 * 1e6)::int AS user_id,
    ('{view,view,view,click,click,search,purchase,login}'::text[])[1 + floor(random() * 8)] AS kind,
    jsonb_build_object(
        'session', gen_random_uuid(),
        'path', '/products/' || (random() ^ 2 * 1e5)::int,
        'browser', ('{Firefox,Chrome,Chrome,Safari,Edge}'::text[])[1 + floor(random() * 5)],
        'milliseconds', (random() ^ 4 * 3000)::int
    ) || CASE WHEN random() < 0.3 THEN jsonb_build_object('referrer', md5(random()::text)) ELSE '{}' END AS payload
FROM generate_series(1, :scale * 7000) AS n;

CREATE TABLE metrics AS
SELECT
    timestamptz '2026-01-01' + n / 500 * interval '10 s' AS measured_at,
    n % 500 AS host_id,
    round(random() * 1000) / 10 AS cpu_percent,
    (n % 500 + 100) * 10000000::bigint + (random() * 1e4)::bigint * 4096 AS memory_bytes,
    (random() ^ 2 * 300)::int AS connections
FROM generate_series(1, :scale * 15000) AS n;

CREATE TEMPORARY TABLE paragraphs (number serial PRIMARY KEY, body text);
SELECT format('COPY paragraphs (body) FROM PROGRAM %L', format(
    $$gzip -dc <%s | tr -cd '\n -[]-~' | awk 'BEGIN { RS = "" } { gsub(/[ \n]+/, " "); print }'$$, :'dictionary'
)) \gexec
SELECT count(*) AS paragraph_count FROM paragraphs \gset

CREATE TABLE posts AS
SELECT n::bigint AS id, (random() ^ 3 * 1e6)::int AS author_id, timestamptz '2026-01-01' + n * random() * interval '9 s' AS posted_at,
    left(body, 40) AS title, body
FROM generate_series(1, :scale * 5000) AS n JOIN paragraphs ON number = 1 + n::bigint * 7919 % :paragraph_count
ORDER BY n;

-- These are long enough to be compressed, and moved to the table's TOAST relation.
CREATE TABLE articles AS
SELECT n AS id, (SELECT string_agg(body, e'\n') FROM paragraphs WHERE number BETWEEN first AND first + 60) AS body
FROM generate_series(1, :scale * 100) AS n, LATERAL (SELECT (n::bigint * 7919 % :paragraph_count)::int) AS start (first);

ALTER TABLE customer ADD PRIMARY KEY (custkey);
ALTER TABLE part ADD PRIMARY KEY (partkey);
ALTER TABLE partsupp ADD PRIMARY KEY (partkey, suppkey);
ALTER TABLE orders ADD PRIMARY KEY (orderkey);
CREATE INDEX ON orders (custkey);
ALTER TABLE lineitem ADD PRIMARY KEY (orderkey, linenumber);
ALTER TABLE documents ADD PRIMARY KEY (id);
CREATE INDEX ON documents (user_id, created_at);
CREATE INDEX ON metrics (host_id, measured_at);
ALTER TABLE posts ADD PRIMARY KEY (id);
CREATE INDEX ON posts (title);
ALTER TABLE articles ADD PRIMARY KEY (id);

-- The second round of each update fills the room that the vacuum made, so tuples and index entries lie out of order.
SELECT statement FROM generate_series(1, 2), unnest(ARRAY[
    $$UPDATE lineitem SET linestatus = 'F', receiptdate = receiptdate + 1 WHERE random() < 0.02$$,
    $$UPDATE orders SET orderstatus = 'F', totalprice = totalprice + 1 WHERE random() < 0.08$$,
    $$UPDATE documents SET payload = payload || '{"seen": true}' WHERE random() < 0.05$$,
    $$DELETE FROM posts WHERE random() < 0.03$$,
    'VACUUM'
]) WITH ORDINALITY AS round (statement, position)
ORDER BY generate_series, position \gexec
