"""The Numba intrinsics and operators under all kernels, against NumPy and plain Python.

They emit LLVM directly, so these tests are the first to read when a new Numba breaks something.
"""

import operator
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from sojourn.kernels import lanes, words
from sojourn.kernels.lanes import empty_lanes, filled, lane_max, lane_sum, load, store, zero_lanes
from sojourn.kernels.words import WORD, first_byte, load_word, prefetch, store_word

CHECKING_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
BYTES = np.random.default_rng(0).integers(0, 256, 40, np.uint8)

both_widths = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def compiled(function):
    """Compile without a cache, which could serve code that was built without bounds checks."""
    return numba.njit(error_model="numpy")(getattr(function, "py_func", function))


def random_rows(rows, dtype):
    """Return (rows, lanes) numbers that start one element after a cache line."""
    width = {np.float32: 64, np.float64: 8}[dtype]
    array = empty_lanes(rows + 1, dtype=dtype).ravel()[1 : 1 + rows * width].reshape(rows, width)
    array[:] = np.random.default_rng(1).normal(size=array.shape)
    return array


@both_widths
def test_arrays_of_lanes_start_on_a_cache_line(dtype):
    for rows in range(1, 9):
        array = zero_lanes(rows, 3, dtype=dtype)
        assert array.shape == (rows, 3, lanes.WIDE if dtype is np.float32 else lanes.NARROW)
        assert array.dtype == dtype
        assert array.ctypes.data % 64 == 0
        assert not array.any()


@both_widths
def test_load_store_and_filled_touch_exactly_their_rows(dtype):
    @compiled
    def write(array):
        store(array, 1, load(array, 6))
        store(array, 3, 7)
        store(array, 5, filled(array, 0.1))

    array = random_rows(8, dtype)
    expected = array.copy()
    expected[1], expected[3], expected[5] = array[6], 7, 0.1
    write(array.reshape(2, 4, -1))
    np.testing.assert_array_equal(array, expected)


@both_widths
def test_reductions_count_every_lane(dtype):
    @compiled
    def reduce(array, row):
        return lane_sum(load(array, row)), lane_max(load(array, row))

    # Whole numbers add up exactly in any order. Each row has its maximum in another lane.
    width = empty_lanes(dtype=dtype).size
    array = np.array([np.roll(-1 - np.arange(width), shift) for shift in range(width)], dtype)
    for row in range(width):
        assert reduce(array, row) == (array[row].sum(), array[row].max())


@both_widths
@pytest.mark.parametrize(
    ("operation", "oracle"),
    [
        (operator.add, np.add),
        (operator.iadd, np.add),
        (operator.sub, np.subtract),
        (operator.isub, np.subtract),
        (operator.mul, np.multiply),
        (operator.imul, np.multiply),
        (operator.truediv, np.divide),
        (operator.itruediv, np.divide),
        (max, np.maximum),
        (min, np.minimum),
    ],
)
def test_operators_take_lanes_or_a_number_on_either_side(dtype, operation, oracle):
    @compiled
    def apply(array, out):
        left, right = load(array, 0), load(array, 1)
        store(out, 0, operation(left, right))
        store(out, 1, operation(left, 0.3))
        store(out, 2, operation(-1, right))

    left, right = array = random_rows(2, dtype)
    out = zero_lanes(3, dtype=dtype)
    apply(array, out)
    expected = [oracle(left, right), oracle(left, dtype(0.3)), oracle(dtype(-1), right)]
    np.testing.assert_array_equal(out, expected)


def test_lanes_of_two_widths_do_not_mix():
    @compiled
    def add(wide, narrow):
        return lane_sum(load(wide, 0) + load(narrow, 0))

    with pytest.raises(numba.TypingError):
        add(zero_lanes(1, dtype=np.float32), zero_lanes(1, dtype=np.float64))


def test_the_nearest_power_of_two_is_exact():
    @compiled
    def split(array):
        whole, power = lanes._nearest_power(load(array, 0))
        store(array, 1, whole)
        store(array, 2, power)

    array = zero_lanes(3, dtype=np.float32)
    array[0] = [-2.5, -0.5, 0.5, 1.5, *np.linspace(-126, 127, lanes.WIDE - 4)]
    split(array)
    np.testing.assert_array_equal(array[1], np.rint(array[0]))
    np.testing.assert_array_equal(array[2], np.ldexp(1.0, array[1].astype(int)))


def test_exponentials_keep_their_relative_precision_and_are_clipped():
    exp_and_expm1 = compiled(lanes.exp_and_expm1)

    @compiled
    def exponentiate(array):
        exp, expm1 = exp_and_expm1(load(array, 0))
        store(array, 1, exp)
        store(array, 2, expm1)

    array = zero_lanes(3, dtype=np.float32)
    sizes = [0, np.inf, *np.geomspace(1e-12, 0.1, 10), *np.geomspace(0.2, 60, 20)]
    array[0] = [*sizes, *np.negative(sizes)]
    exponentiate(array)
    clipped = array[0].astype(float).clip(-40, 40)
    np.testing.assert_allclose(array[1:], [np.exp(clipped), np.expm1(clipped)], rtol=5e-6)


def test_a_word_is_loaded_from_any_byte_with_the_first_lowest():
    read = compiled(lambda data, position: load_word(data, position))
    for position in range(len(BYTES) - WORD + 1):
        expected = int.from_bytes(BYTES[position : position + WORD].tobytes(), "little")
        assert read(BYTES, position) == expected


def test_a_word_is_stored_at_any_byte_and_changes_no_other():
    write = compiled(lambda data, position, word: store_word(data, position, word))
    word = 0xF1E2D3C4B5A69788
    for position in range(len(BYTES) - WORD + 1):
        data, expected = BYTES.copy(), bytearray(BYTES)
        expected[position : position + WORD] = word.to_bytes(WORD, "little")
        write(data, position, np.uint64(word))
        assert data.tobytes() == expected


def test_prefetch_changes_nothing_even_outside_the_array():
    hint = compiled(lambda data, position: prefetch(data, position))
    data = BYTES.copy()
    for position in 0, 3, len(data), -1, 2**40:
        hint(data, position)
    np.testing.assert_array_equal(data, BYTES)


def test_first_byte_finds_the_lowest_byte_that_is_not_zero():
    find = compiled(lambda word: first_byte(word))
    for bit in range(64):
        assert find(np.uint64(1 << bit)) == find(np.uint64(2**64 - (1 << bit))) == bit // 8
    assert find(np.uint64(0)) == WORD


def test_low_bytes_masks_at_most_a_word():
    low_bytes = compiled(words.low_bytes)
    for count in range(2 * WORD):
        assert low_bytes(count) == 256 ** min(count, WORD) - 1


def test_bytes_equal_to_marks_the_first_match():
    bytes_equal_to = compiled(words.bytes_equal_to)
    alphabet = [0, 1, 0x7F, 0x80, 0x81, 0xFF]
    for text in np.random.default_rng(2).choice(alphabet, (100, WORD)).astype(np.uint8):
        for byte in alphabet:
            marks = bytes_equal_to(text.view("<u8")[0], byte).to_bytes(WORD, "little")
            first_mark = next((index for index, mark in enumerate(marks) if mark), -1)
            assert first_mark == text.tobytes().find(byte)


def test_same_bytes_compares_just_the_bytes_asked_for():
    same_bytes = compiled(words.same_bytes)
    for start in range(WORD):
        for size in range(2 * WORD + 2):
            for changed in range(size + WORD):
                other = np.concatenate([np.zeros(3, np.uint8), BYTES[start:]])
                other[3 + changed] ^= 0x80
                assert same_bytes(BYTES, start, other, 3, size) == (changed >= size)


def test_copy_bytes_writes_just_the_bytes_asked_for():
    copy_bytes = compiled(words.copy_bytes)
    for start in range(WORD):
        for size in range(3 * WORD + 2):
            target, expected = ~BYTES, ~BYTES
            expected[3 : 3 + size] = BYTES[start : start + size]
            copy_bytes(BYTES, start, target, 3, size)
            assert target.tolist() == expected.tolist()


@pytest.mark.skipif(not CHECKING_BOUNDS, reason="runs in the subprocess that checks bounds")
def test_bounds_checks_are_on():
    """They cover ordinary indexing. The intrinsics compute addresses, which nothing checks."""
    # The view ends before its memory does, so that an unchecked read would be harmless.
    with pytest.raises(IndexError):
        compiled(lambda data: data[4])(BYTES[:4])


@pytest.mark.skipif(CHECKING_BOUNDS, reason="this process already checks bounds")
def test_the_same_tests_pass_with_bounds_checks(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", "--noconftest"]
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(
        [*command, "--color=no", __file__], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "test_bounds_checks_are_on PASSED" in result.stdout
