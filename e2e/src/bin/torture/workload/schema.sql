-- Each call of step() changes some rows, and says what all rows then add up to without reading the others.
CREATE TABLE items (id int PRIMARY KEY, v bigint NOT NULL, pad text NOT NULL);
CREATE INDEX ON items (v);
INSERT INTO items SELECT id, id, repeat(md5(id::text), 4) FROM generate_series(0, 19999) id;

CREATE FUNCTION digest(low int, high int) RETURNS numeric LANGUAGE sql
    RETURN (SELECT coalesce(sum(hashtextextended(pad, v + id)), 0) FROM items WHERE id BETWEEN low AND high);

CREATE TABLE progress AS SELECT 0 AS steps, digest(0, 99999) AS digest;

CREATE FUNCTION step(kind int, low int, high int, salt bigint) RETURNS SETOF progress LANGUAGE plpgsql AS $$
DECLARE
    earlier numeric := digest(low, high);
BEGIN
    IF kind = 0 THEN
        DELETE FROM items WHERE id BETWEEN low AND high;
    ELSE
        INSERT INTO items SELECT id, salt, repeat(md5((id + salt)::text), kind) FROM generate_series(low, high) id
            ON CONFLICT (id) DO UPDATE SET v = excluded.v, pad = excluded.pad;
    END IF;
    RETURN QUERY UPDATE progress SET steps = steps + 1, digest = digest - earlier + digest(low, high) RETURNING *;
END $$;
