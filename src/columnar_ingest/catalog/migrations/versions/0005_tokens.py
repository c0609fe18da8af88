"""The rotating tokens of an app in a shop."""

from alembic import op

revision = "0005"
down_revision = "0004"

# `app` is the SHA-256 of the client id, and `given` has that of each configured refresh token that has brought a pair.
_TABLE = """
CREATE TABLE catalog.token (
    shop text NOT NULL,
    app text NOT NULL,
    given text[] NOT NULL DEFAULT '{}',
    pair text,
    refreshed_at timestamptz,
    good_until timestamptz,
    PRIMARY KEY (shop, app)
)
"""


def upgrade() -> None:
    op.execute(_TABLE)
