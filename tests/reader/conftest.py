import pytest

from tests.reader import compare, sanitizers

sanitizers.load_if_asked()


@pytest.fixture(scope="module", params=["vector", "portable"])
def both_paths(request):
    with compare.reading(portable=request.param == "portable"):
        yield
