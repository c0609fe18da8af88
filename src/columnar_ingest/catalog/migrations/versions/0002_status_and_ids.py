"""A SKU's status, the reason for a hold, and how many records lacked an id on the last run that was believed."""

from alembic import op

revision = "0002"
down_revision = "0001"

# A constant default rewrites no row, and `active` adds nothing to a SKU's content hash.
# Variants without an id left no count, so theirs stays null until a run is believed.
_CHANGES = """
ALTER TABLE catalog.sku ADD COLUMN status text DEFAULT 'active';
ALTER TABLE catalog.hold ADD COLUMN reason text;
ALTER TABLE catalog.data_flow
    ADD COLUMN records_without_id bigint NOT NULL DEFAULT 0,
    ADD COLUMN variants_without_id bigint;
UPDATE catalog.data_flow f SET records_without_id = (
    SELECT count(*) FROM catalog.reject WHERE data_flow_id = f.id AND external_id IS NULL AND field = 'id'
)
"""


def upgrade() -> None:
    for statement in _CHANGES.split(";"):
        op.execute(statement)
