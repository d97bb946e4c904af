/* Each does for a column's values what the Rust in `functions` and `types` does for one value. */

-- tsql_blind
CREATE COLLATION IF NOT EXISTS pg_temp.tsql_blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);

-- tsql_fail_if
CREATE OR REPLACE FUNCTION pg_temp.tsql_fail_if(fails boolean, number int, message text) RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
    IF fails THEN
        RAISE USING MESSAGE = message, DETAIL = number, ERRCODE = CASE number WHEN 40514 THEN '0AT00' ELSE '22T00' END;
    END IF;
    RETURN 0;
END $$;

-- tsql_within
CREATE OR REPLACE FUNCTION pg_temp.tsql_within(value anyelement, most bigint, number int, message text) RETURNS anyelement
LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF abs(value) > most THEN
        PERFORM pg_temp.tsql_fail_if(true, number, message);
    END IF;
    RETURN value;
END $$;

-- tsql_try
CREATE OR REPLACE FUNCTION pg_temp.tsql_try(conversion text, value anyelement, INOUT result anycompatible)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'SELECT ' || conversion INTO result USING value;
EXCEPTION WHEN data_exception THEN
    result := NULL;
END $$;

-- tsql_in_range
CREATE OR REPLACE FUNCTION pg_temp.tsql_in_range(moment timestamp) RETURNS timestamp LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pg_temp.tsql_fail_if(true, 517, 'A date is outside the years 1 to 9999.')
    WHERE moment < '0001-01-01' OR moment >= '10000-01-01';
    RETURN moment;
END $$;

-- tsql_datetime
CREATE OR REPLACE FUNCTION pg_temp.tsql_datetime(moment timestamp) RETURNS timestamp LANGUAGE plpgsql STRICT AS $$
DECLARE
    ticks int := (extract(microseconds FROM moment)::int * 3 + 5000) / 10000;
BEGIN
    moment := date_trunc('minute', moment) + (ticks * 10 + 1) / 3 * interval '1 millisecond';
    IF moment < '1753-01-01' OR moment >= '10000-01-01' THEN
        PERFORM pg_temp.tsql_fail_if(true, 242, 'The conversion to a datetime data type resulted in an out-of-range value.');
    END IF;
    RETURN moment;
END $$;

-- tsql_smalldatetime
CREATE OR REPLACE FUNCTION pg_temp.tsql_smalldatetime(moment timestamp) RETURNS timestamp LANGUAGE plpgsql STRICT AS $$
BEGIN
    moment := date_trunc('minute', moment + interval '30 seconds');
    PERFORM pg_temp.tsql_fail_if(moment < '1900-01-01' OR moment >= '2079-06-07', 242,
        'The conversion to a smalldatetime data type resulted in an out-of-range value.');
    RETURN moment;
END $$;

-- tsql_date
CREATE OR REPLACE FUNCTION pg_temp.tsql_date(year int, month int, day int) RETURNS date LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN make_date(CASE WHEN year BETWEEN 1 AND 9999 THEN year ELSE 0 END, month, day);
EXCEPTION WHEN data_exception THEN
    PERFORM pg_temp.tsql_fail_if(true, 289, 'Cannot construct data type date, some of the arguments have values which are not valid.');
END $$;

-- tsql_moment
CREATE OR REPLACE FUNCTION pg_temp.tsql_moment(value text, is_old boolean, is_day_first boolean, needs_century boolean)
RETURNS timestamp LANGUAGE plpgsql STRICT AS $$
DECLARE
    failed CONSTANT text := 'Conversion failed when converting date and/or time from character string.';
    parts text[];
BEGIN
    value := btrim(value, ' ');
    PERFORM pg_temp.tsql_fail_if(value <> '' AND value !~ '\d', 241, failed);
    value := regexp_replace(upper(value), '^(\d\d?)[- ]([A-Z]{3,9})[-, ]+(\d{4})', '\2 \1 \3');
    parts := regexp_match(value, '^([A-Z]{3,9}) +(\d\d?),? +(\d{4})(.*)');
    value := coalesce((
        SELECT format('%s/%s/%s%s', CASE WHEN is_day_first THEN parts[2] ELSE month::text END,
            CASE WHEN is_day_first THEN month::text ELSE parts[2] END, parts[3], parts[4])
        FROM generate_series(1, 12) AS month, to_char(make_date(2000, month, 1), 'FMMONTH') AS name
        WHERE parts[1] IN (name, left(name, 3))), value);
    IF NOT needs_century THEN
        value := regexp_replace(value, '^(\d\d?[-/.]\d\d?[-/.])(?=[0-4]\d(?!\d))', '\120');
        value := regexp_replace(value, '^(\d\d?[-/.]\d\d?[-/.])(?=[5-9]\d(?!\d))', '\119');
    END IF;
    parts := regexp_match(value, '^(.* |)(0?[1-9]|1[0-2])(:[\d:.]+) *([AP])M$');
    value := coalesce(parts[1] || parts[2]::int % 12 + CASE parts[4] WHEN 'P' THEN 12 ELSE 0 END || parts[3], value);
    IF is_day_first THEN
        PERFORM pg_temp.tsql_fail_if(value ~ '^\d{4}[-/.]', 241, failed);
        value := regexp_replace(value, '^(\d\d?)[-/.](\d\d?)[-/.](\d{4})', '\3-\2-\1');
    END IF;
    value := regexp_replace(value, '^(\d\d?)[-/.](\d\d?)[-/.](\d{4})', '\3-\1-\2');
    value := regexp_replace(value, '^(\d{4})(\d\d)(\d\d)(?!\d)', '\1-\2-\3');
    parts := regexp_match(value,
        '^(?:(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:$|T| +))?(?:([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d(?:\.\d{1,6}0?)?))? ?(Z|[+-](?:0\d|1[0-3]):[0-5]\d)?)?$');
    PERFORM pg_temp.tsql_fail_if(parts IS NULL, 40514,
        format('rowtide does not support reading a date spelt as %L from a column on PostgreSQL.', left(value, 60)));
    PERFORM pg_temp.tsql_fail_if(is_old AND (parts[6] ~ '\.\d{4}' OR parts[7] <> 'Z'), 241, failed);
    BEGIN
        RETURN make_timestamp(coalesce(parts[1]::int, 1900), coalesce(parts[2]::int, 1), coalesce(parts[3]::int, 1),
            coalesce(parts[4]::int, 0), coalesce(parts[5]::int, 0), coalesce(parts[6]::float8, 0));
    EXCEPTION WHEN data_exception THEN
        PERFORM pg_temp.tsql_fail_if(NOT is_old, 241, failed), pg_temp.tsql_fail_if(true, 242,
            'The conversion of a varchar data type to a datetime data type resulted in an out-of-range value.');
    END;
END $$;

-- tsql_number
CREATE OR REPLACE FUNCTION pg_temp.tsql_number(value text, source text, target text) RETURNS numeric
LANGUAGE plpgsql STRICT AS $$
DECLARE
    plain text := btrim(CASE WHEN target ~ 'money' THEN translate(value, '$,', '') ELSE value END, ' ');
BEGIN
    IF plain ~ '^[+-]?\d+$'
        OR target ~ 'decimal|money|float|real' AND plain ~ '^[+-]?(\d+\.?\d*|\.\d+)$'
        OR target ~ 'float|real' AND plain ~* '^[+-]?(\d+\.?\d*|\.\d+)e[+-]?\d{1,4}$' THEN
        RETURN plain::numeric;
    ELSIF plain = '' AND target <> 'decimal' OR plain IN ('+', '-') AND target ~ 'int|bit' THEN
        RETURN 0;
    ELSIF target = 'bit' AND lower(plain) IN ('true', 'false') THEN
        RETURN plain::boolean::int;
    END IF;
    PERFORM pg_temp.tsql_fail_if(target ~ 'money', 235, 'Cannot convert a char value to money. The char value has incorrect syntax.'),
        pg_temp.tsql_fail_if(target ~ 'bit|^int|tiny|small', 245,
            format('Conversion failed when converting the %s value ''%s'' to data type %s.', source, left(value, 200), target)),
        pg_temp.tsql_fail_if(true, 8114, format('Error converting data type %s to %s.', source, replace(target, 'decimal', 'numeric')));
END $$;

-- tsql_guid
CREATE OR REPLACE FUNCTION pg_temp.tsql_guid(value text) RETURNS uuid LANGUAGE plpgsql STRICT AS $$
DECLARE
    plain text := (regexp_match(value, '^\{?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})', 'i'))[1];
BEGIN
    PERFORM pg_temp.tsql_fail_if(plain IS NULL, 8169, 'Conversion failed when converting from a character string to uniqueidentifier.');
    RETURN plain;
END $$;

-- tsql_guid_order
CREATE OR REPLACE FUNCTION pg_temp.tsql_guid_order(value uuid) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT substr(b, 11) || substr(b, 9, 2) || substr(b, 8, 1) || substr(b, 7, 1) || substr(b, 6, 1) || substr(b, 5, 1)
        || substr(b, 4, 1) || substr(b, 3, 1) || substr(b, 2, 1) || substr(b, 1, 1)
    FROM uuid_send(value) AS b
$$;

-- tsql_exact
/* A cast would keep only 15 digits of the float. This takes its sign, exponent and fraction apart. */
CREATE OR REPLACE FUNCTION pg_temp.tsql_exact(value float8) RETURNS numeric LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT sign(value)::numeric * (bits & 4503599627370495 | 4503599627370496)
        * CASE WHEN exponent >= 0 THEN round(power(2::numeric, exponent))
               ELSE round(power(5::numeric, -exponent)) * ('1e' || exponent)::numeric END
    FROM (SELECT ('x' || encode(float8send(abs(value)), 'hex'))::bit(64)::int8) AS b (bits),
        LATERAL (SELECT (bits >> 52)::int - 1075) AS e (exponent)
$$;

-- tsql_float_text
CREATE OR REPLACE FUNCTION pg_temp.tsql_float_text(value float8) RETURNS text LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT CASE WHEN exponent BETWEEN -4 AND 5 THEN trim_scale(shown::numeric)::text
                ELSE trim_scale(split_part(shown, 'e', 1)::numeric) || 'e' || to_char(exponent, 'SG000') END
    FROM btrim(to_char(value, '9.99999EEEE')) AS shown, LATERAL (SELECT split_part(shown, 'e', 2)::int) AS e (exponent)
$$;

-- tsql_whole
CREATE OR REPLACE FUNCTION pg_temp.tsql_whole(value text, room int, has_star boolean) RETURNS text LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF length(value) <= room THEN
        RETURN value;
    END IF;
    PERFORM pg_temp.tsql_fail_if(NOT has_star, 8115, 'Arithmetic overflow error converting expression to data type varchar.');
    RETURN '*';
END $$;

-- tsql_storable
CREATE OR REPLACE FUNCTION pg_temp.tsql_storable(value text, room int, is_national boolean) RETURNS text
LANGUAGE plpgsql STRICT AS $$
DECLARE
    kept text := rtrim(value, ' ');
BEGIN
    IF octet_length(kept) > room THEN
        PERFORM pg_temp.tsql_fail_if(
            length(CASE WHEN is_national THEN regexp_replace(kept, '[\U00010000-\U0010FFFF]', '..', 'g') ELSE kept END) > room,
            8152, 'String or binary data would be truncated.');
    END IF;
    RETURN value;
END $$;
CREATE OR REPLACE FUNCTION pg_temp.tsql_storable(value bytea, room int, is_national boolean) RETURNS bytea
LANGUAGE sql STRICT AS $$
    SELECT value FROM pg_temp.tsql_fail_if(length(rtrim(value, '\x00')) > room, 8152, 'String or binary data would be truncated.')
$$;

-- tsql_utf16
CREATE OR REPLACE FUNCTION pg_temp.tsql_utf16(value text) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT coalesce(string_agg(set_byte(set_byte('\x0000', 0, unit & 255), 1, unit >> 8), '' ORDER BY place, half), '')
    FROM unnest(string_to_array(value, NULL)) WITH ORDINALITY AS c (letter, place), ascii(letter) AS point,
        unnest(CASE WHEN point < 65536 THEN ARRAY[point] ELSE ARRAY[55232 + (point >> 10), 56320 + (point & 1023)] END)
            WITH ORDINALITY AS u (unit, half)
$$;

-- tsql_like
CREATE OR REPLACE FUNCTION pg_temp.tsql_like(value text, pattern text, pads boolean) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF strpos(pattern, '[') > 0 THEN
        PERFORM pg_temp.tsql_fail_if(true, 40514, 'rowtide does not support [ in a LIKE pattern that comes from a column on PostgreSQL.');
    END IF;
    WHILE pads AND right(value, 1) = ' ' AND value NOT LIKE pattern ESCAPE '' LOOP
        value := left(value, -1);
    END LOOP;
    RETURN value LIKE pattern ESCAPE '';
END $$;

-- tsql_charindex
CREATE OR REPLACE FUNCTION pg_temp.tsql_charindex(wanted text, value text, start int) RETURNS int LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT CASE WHEN wanted <> '' AND place > 0 THEN place + greatest(start, 1) - 1 ELSE 0 END
    FROM strpos(substr(value, greatest(start, 1)), wanted) AS place
$$;

-- tsql_replace
CREATE OR REPLACE FUNCTION pg_temp.tsql_replace(value text, wanted text, other text) RETURNS text LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT CASE WHEN wanted = '' THEN value
                ELSE regexp_replace(value COLLATE "und-x-icu", wanted, replace(other, '\', '\\'), 'giq') END
$$;

-- tsql_min
/* The sort operator lets PostgreSQL answer from an index. */
CREATE OR REPLACE FUNCTION pg_temp.tsql_lesser(a bytea, b bytea) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT RETURN least(a, b);
CREATE OR REPLACE AGGREGATE pg_temp.tsql_min(bytea) (sfunc = pg_temp.tsql_lesser, stype = bytea, sortop = <);

-- tsql_max
CREATE OR REPLACE FUNCTION pg_temp.tsql_greater(a bytea, b bytea) RETURNS bytea LANGUAGE sql IMMUTABLE STRICT RETURN greatest(a, b);
CREATE OR REPLACE AGGREGATE pg_temp.tsql_max(bytea) (sfunc = pg_temp.tsql_greater, stype = bytea, sortop = >);
