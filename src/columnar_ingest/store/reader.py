"""`Store`: what analysts read."""


class Store:
    pass
