"""The Python package's quick path gives what its general path gives, and declines whatever needs converting."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hexcast
from hexcast._session import Session


class Lookup(nn.Module):
    def forward(self, table, rows):
        return table[rows] * 2, table.sum()


@pytest.fixture(scope="module")
def program():
    return hexcast.compile(Lookup().eval(), (torch.zeros(4, 4), torch.tensor([0, 1])))


@pytest.fixture
def table():
    return torch.randn(4, 4, generator=torch.Generator().manual_seed(0))


ROWS = torch.tensor([3, 1])


def test_dense_arguments_skip_the_general_path(program, table, monkeypatch):
    monkeypatch.delattr(Session, "run")
    expected = Lookup()(table, ROWS)
    first = program(table.numpy(), ROWS.numpy())
    for results in (program(table, ROWS), program(table.numpy(), ROWS), program.forward(rows=ROWS, table=table)):
        assert_close(results, expected)
    program(table.numpy() + 1, ROWS.numpy())
    assert type(first) is tuple
    assert_close(first, tuple(each.numpy() for each in expected))  # later calls have not written over them
    with pytest.raises(hexcast.Error, match="range"):
        program(table, torch.tensor([0, 4]))
    assert_close(program(table, ROWS), expected)


def test_tensors_whose_memory_is_not_their_value(program, table):
    read_only = np.frombuffer(table.numpy().tobytes(), np.float32).reshape(4, 4)
    misaligned = np.frombuffer(bytearray(1) + table.numpy().tobytes(), np.float32, offset=1).reshape(4, 4)
    same_width = table.mul(9).int()
    for given in (table.T, table.numpy().T, table._neg_view(), read_only, misaligned, same_width, same_width.numpy()):
        assert_close(program(given, ROWS), Lookup()(torch.tensor(given.tolist()).float(), ROWS))


def test_wrong_arguments_of_the_right_size(program, table):
    for given in (table.view(2, 8), table.numpy().reshape(16)):
        with pytest.raises(hexcast.InputError, match="shape"):
            program(given, ROWS)
    for arguments in ((table,), (table, None)):
        with pytest.raises(hexcast.InputError, match="'rows' is missing"):
            program(*arguments)


def test_threads_get_their_own_results(program):
    def calls(number):
        table = np.full((4, 4), number, np.float32)
        return all(program(table, ROWS.numpy())[1] == 16 * number for _ in range(2000))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(calls, range(3)))
