-- Times are milliseconds since 1970. Handles and groups are UUIDs as text.

CREATE TABLE rowtide.dialog_queues (
    id int PRIMARY KEY,
    schema_name text NOT NULL,
    name text NOT NULL,
    -- The view whose privileges are the queue's, as SQL.
    relation text NOT NULL,
    disabled_at bigint,
    handles_poison boolean NOT NULL,
    rollbacks int NOT NULL,
    activation text NOT NULL
);

-- Message types, contracts and services.
CREATE TABLE rowtide.dialog_objects (
    id int PRIMARY KEY,
    name text NOT NULL,
    definition text NOT NULL,
    -- Of a service.
    queue int
);

-- One side of a dialog. The target's is made by the first message, and each goes when its side ends.
CREATE TABLE rowtide.dialog_endpoints (
    handle text PRIMARY KEY,
    far_handle text NOT NULL,
    group_id text NOT NULL,
    is_initiator boolean NOT NULL,
    service text NOT NULL,
    far_service text NOT NULL,
    contract text NOT NULL,
    sent bigint NOT NULL,
    expires_at bigint
);
CREATE INDEX rowtide_dialog_endpoints_by_group ON rowtide.dialog_endpoints (service, group_id);

CREATE TABLE rowtide.dialog_messages (
    id {serial key},
    -- The receiver's.
    service text NOT NULL,
    handle text NOT NULL,
    -- Zero, except for the error that ends a dialog's lifetime, which is stored beforehand.
    due_at bigint NOT NULL,
    sequence bigint NOT NULL,
    message_type text NOT NULL,
    body {bytes},
    sent_at bigint NOT NULL
);
CREATE INDEX rowtide_dialog_messages_in_order ON rowtide.dialog_messages (service, due_at, id);
CREATE INDEX rowtide_dialog_messages_by_handle ON rowtide.dialog_messages (service, handle, due_at, id);
