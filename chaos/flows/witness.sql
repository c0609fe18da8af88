-- PostgreSQL's own record of the loads that were committed, which owes nothing to the product's timeline.
CREATE TABLE writes (xid xid8 DEFAULT pg_current_xact_id(), at timestamptz DEFAULT clock_timestamp());
CREATE TABLE loads (LIKE writes INCLUDING DEFAULTS, flow text, fetched timestamptz, earlier timestamptz);
CREATE TABLE archivings (LIKE writes INCLUDING DEFAULTS, external_id text);

-- The pause makes a small load last long enough to be hit.
CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO public.writes DEFAULT VALUES; PERFORM pg_sleep(0.02); RETURN NULL; END $$;
CREATE TRIGGER note_write BEFORE INSERT OR UPDATE ON catalog.product EXECUTE FUNCTION note_write();
CREATE TRIGGER note_write BEFORE INSERT OR UPDATE ON catalog.sku EXECUTE FUNCTION note_write();
CREATE TRIGGER note_write BEFORE UPDATE OF synced_at ON catalog.data_flow EXECUTE FUNCTION note_write();

CREATE FUNCTION note_load() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.writes DEFAULT VALUES;
    INSERT INTO public.loads (flow, fetched, earlier) VALUES (NEW.name, NEW.synced_at, OLD.synced_at);
    RETURN NULL;
END $$;
CREATE TRIGGER note_load AFTER UPDATE OF synced_at ON catalog.data_flow FOR EACH ROW EXECUTE FUNCTION note_load();

CREATE FUNCTION note_archiving() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO public.archivings (external_id) VALUES (NEW.external_id); RETURN NULL; END $$;
CREATE TRIGGER note_archiving AFTER UPDATE ON catalog.product FOR EACH ROW
    WHEN (OLD.archived_at IS NULL AND NEW.archived_at IS NOT NULL) EXECUTE FUNCTION note_archiving();
CREATE TRIGGER note_archiving AFTER UPDATE ON catalog.sku FOR EACH ROW
    WHEN (OLD.archived_at IS NULL AND NEW.archived_at IS NOT NULL) EXECUTE FUNCTION note_archiving();

-- What a reader sees of each flow, with the verdict of the snapshot that was loaded last.
CREATE VIEW seen AS
SELECT f.name, extract(epoch FROM f.synced_at)::float AS fetched,
    (SELECT mapped.details ->> 'completeness'
     FROM catalog.data_flow_timeline landed JOIN catalog.data_flow_timeline mapped USING (flow_execution_id)
     WHERE landed.data_flow_id = f.id AND landed.details ->> 'snapshot' = f.snapshot_id
         AND mapped.step = 'transform' AND mapped.status = 'completed'
     LIMIT 1) AS verdict,
    (SELECT json_agg(json_build_array(p.external_id, p.title, s.external_id, s.price::int, a.value))
     FROM (SELECT * FROM catalog.product WHERE data_flow_id = f.id AND archived_at IS NULL) p
     FULL JOIN (SELECT * FROM catalog.sku WHERE data_flow_id = f.id AND archived_at IS NULL) s ON s.product_id = p.id
     LEFT JOIN catalog.attribute a ON a.sku_id = s.id AND a.name = 'size') AS live
FROM catalog.data_flow f;
