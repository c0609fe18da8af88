"""Which undo took a change back, the snapshot that a hold is of, and the approved rejects that a load found."""

from alembic import op

revision = "0006"
down_revision = "0005"

# `undo` is the `after_seq` of that undo's load. `snapshot_id` is set only if the run was told to use that one.
# The rows of an earlier undo are told by their transaction, and numbered below all that are to come.
_COLUMNS = """
ALTER TABLE catalog.held_change ADD COLUMN undo bigint NOT NULL DEFAULT 0;
UPDATE catalog.held_change c SET undo = first - (SELECT max(id) + 1 FROM catalog.held_change)
FROM (SELECT id, min(id) OVER (PARTITION BY xmin::text) AS first FROM catalog.held_change WHERE undone) undos
WHERE c.id = undos.id;
ALTER TABLE catalog.hold ADD COLUMN snapshot_id text;
ALTER TABLE catalog.load ADD COLUMN rejected_share_before double precision
"""


def upgrade() -> None:
    for statement in _COLUMNS.split(";"):
        op.execute(statement)
