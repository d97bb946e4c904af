-- The GRANT and REVOKE statements that the change table of instance $1 needs, or with NULL that all need.
-- Grantee 0 is PUBLIC. Whoever bypasses row security and reads all data is a backup role, and stays one.
WITH bypassers AS MATERIALIZED (
    SELECT role.oid FROM pg_roles role JOIN pg_namespace ON nspname = 'rowtide'
    WHERE rolbypassrls AND NOT pg_has_role(role.oid, nspowner, 'USAGE')
      AND NOT pg_has_role(role.oid, 'pg_read_all_data', 'USAGE')
), tables AS MATERIALIZED (
    SELECT c.oid::regclass AS name, relowner, relacl, source_id::oid, role_name,
           ARRAY(SELECT oid FROM bypassers WHERE NOT rowtide.holds_rights(oid, i.id)) AS outsiders
    FROM rowtide.instances i
    JOIN pg_class c ON c.oid = to_regclass('cdc.' || quote_ident(lower(i.name COLLATE "C") || '_ct'))
    WHERE $1::int IS NULL OR i.id = $1
), wanted AS (
    SELECT name, 0::oid AS grantee FROM tables WHERE outsiders = '{}'
    UNION
    SELECT name, grantee FROM tables, LATERAL (
        SELECT relowner FROM pg_class WHERE oid = source_id
        UNION SELECT grantee FROM pg_class, aclexplode(relacl) WHERE oid = source_id AND privilege_type = 'SELECT'
        UNION SELECT grantee FROM pg_attribute, aclexplode(attacl) WHERE attrelid = source_id AND privilege_type = 'SELECT'
        UNION SELECT oid FROM pg_roles WHERE rolname = role_name) AS candidates (grantee)
    WHERE outsiders <> '{}' AND grantee NOT IN (0, tables.relowner)
      AND NOT EXISTS (SELECT FROM unnest(outsiders) AS outsider WHERE pg_has_role(outsider, grantee, 'USAGE'))
), present AS (
    SELECT name, grantee FROM tables, aclexplode(relacl) WHERE privilege_type = 'SELECT' AND grantee <> relowner
)
SELECT format(CASE WHEN wanted.name IS NULL THEN 'REVOKE SELECT ON %s FROM %s CASCADE' ELSE 'GRANT SELECT ON %s TO %s' END,
              name, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM wanted FULL JOIN present USING (name, grantee)
WHERE wanted.name IS NULL OR present.name IS NULL
