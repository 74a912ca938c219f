from dataclasses import replace

import pytest

from tests.engines.paper.tiny import TINY
from tests.support import animals
from treb.study.data import StudyData


@pytest.fixture(scope="session")
def data():
    """Of a category, two numbers, an ordered category and a Boolean, all with blanks."""
    return StudyData.from_table(animals(240), None, 0)


@pytest.fixture(scope="session")
def settings():
    """With dropout, so that training depends on PyTorch's random state too."""
    return replace(TINY, smooth_numbers=False, dropout=0.1, batch=128, epochs=3)
