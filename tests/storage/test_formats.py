"""Draws saved by any release predict as they did then, and a bad file says what is wrong."""

import dataclasses
import json
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from formats.cases import build, cases_of, results
from formats.write import NEW
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import PYTHON, X, Y, at_centre

import pymc_bnp as bnp
from pymc_bnp.common.storable import Storable
from pymc_bnp.storage import format_1, specs, tags
from pymc_bnp.storage.codec import FORMAT, decode, encode
from pymc_bnp.storage.trees import constants_of

FOLDER = Path(__file__).parents[1] / "formats"
every_format = pytest.mark.parametrize("version", range(1, FORMAT + 1))


def saved(version, case):
    return az.from_netcdf(FOLDER / f"posterior_{version}" / f"{case}.nc").load()


@cache
def saved_prior(version):
    return az.from_netcdf(FOLDER / f"format_{version}.nc").load()


def header_of(stored):
    return json.loads(zlib.decompress(np.asarray(stored[1:], dtype=np.uint8).tobytes()))


def packed(version, header):
    return np.array([version, *zlib.compress(json.dumps(header).encode())], dtype=np.int16)


def with_constant(idata, name, values):
    constants = idata["constant_data"].to_dataset().drop_vars(name)
    if values is not None:
        constants[name] = ("changed", values)
    idata["constant_data"] = constants
    return idata


def tags_in(spec):
    if isinstance(spec, dict):
        return {spec.get("tag")} | tags_in(list(spec.values()))
    return set().union(*map(tags_in, spec)) if isinstance(spec, list) else set()


@pytest.fixture
def own_classes(monkeypatch):
    """Classes that a test defines are forgotten after it."""
    monkeypatch.setattr(Storable, "user_classes", dict(Storable.user_classes))


@every_format
@pytest.mark.parametrize("name", NEW)
def test_saved_prior_draws_predict_the_same(version, name):
    prior = saved_prior(version)
    found = bnp.predict(prior, name, NEW[name])
    np.testing.assert_allclose(found, prior["expected"][name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("version", "case"), [(one, case) for one in range(1, FORMAT + 1) for case in cases_of(one)]
)
def test_saved_posterior_draws_predict_the_same(version, case):
    idata = saved(version, case)
    for inputs, found in results(case, idata).items():
        np.testing.assert_allclose(found, idata["expected"][inputs], rtol=1e-5, atol=1e-6)


@every_format
def test_the_fixtures_hold_every_saved_type(version):
    found = set()
    for case in cases_of(version):
        constants = constants_of(saved(version, case))
        found |= tags_in(
            [specs.to_spec(decode(constants, f"f_{one}")) for one in ("record", "pilot")]
        )
    listed = {tag for tag, _ in format_1._CLASSES.values()} if version == 1 else set(tags.BY_TAG)
    assert found - {None} == listed


@every_format
def test_saved_draws_serve_diagnose_and_the_model_built_again(version):
    idata, model = saved(version, "groups"), build("groups")
    assert any("effective sample size" in one for one in bnp.diagnose(idata, show=False))
    options = {"progressbar": False, "compile_kwargs": PYTHON}
    terms = pm.compute_log_likelihood(idata, model=model, **options).log_likelihood["f"]
    sigma, y = idata.posterior["f_sigma"].values[..., None], idata.observed_data["f"].values
    expected = -0.5 * ((y - idata["expected"]["fitted"].values) / sigma) ** 2
    np.testing.assert_allclose(terms, expected - np.log(np.sqrt(2 * np.pi) * sigma), atol=1e-4)


def test_draws_of_format_1_find_longitude_and_latitude_under_other_names():
    idata, places = saved(1, "sphere"), {"Latitude": [20.0, -80], "Longitude": [10.0, -170]}
    np.testing.assert_allclose(bnp.predict(idata, "f", places), idata["expected"]["new"], atol=1e-6)


def test_keys_name_exactly_the_fields_of_their_class():
    for one in tags.SAVED_TYPES:
        saved = [own.name for own in dataclasses.fields(one.cls) if own.metadata.get("saved", True)]
        assert sorted(one.fields.values()) == sorted(saved), one.tag


def test_a_class_and_its_field_can_be_renamed_without_a_new_format(monkeypatch, own_classes):
    @dataclass(frozen=True)
    class Renamed(Storable):
        variable: str

    stored = encode(tags.BY_TAG["variable"].cls("f_scale"), "record")
    monkeypatch.setitem(
        tags.BY_TAG, "variable", tags.SavedType("variable", 1, Renamed, "name=variable")
    )
    assert decode(stored, "record") == Renamed("f_scale")


OUR_KEYS = st.sampled_from(["class", "fields", "array", "tag", "version", "mapping", "user_class"])
LEAVES = (
    st.none()
    | st.floats(allow_nan=False)
    | OUR_KEYS
    | arrays(st.sampled_from("f8 f4 i8 i4 u4 bool".split()), array_shapes(min_dims=0, min_side=0))
)


@given(st.recursive(LEAVES, lambda one: st.lists(one) | st.dictionaries(OUR_KEYS | st.text(), one)))
def test_any_labels_and_arrays_come_back_exactly(value):
    np.testing.assert_equal(decode(encode(value, "record"), "record"), value)


@pytest.mark.parametrize("label", ["class", "fields", "array", "tag", "mapping"])
def test_a_term_may_have_any_label(label):
    def curve(label):
        with pm.Model() as model:
            process = bnp.Sum(**{label: bnp.SqExp(3, 1), "line": bnp.Linear(1)})
            bnp.Regression("y", process, X, observed=Y, sigma=0.1)
        return bnp.predict(at_centre(model), "y", term=label)

    np.testing.assert_array_equal(curve(label), curve("plain"))


def test_a_term_called_class_in_format_1_opens():
    idata = saved(1, "zoned")
    text = json.dumps(header_of(idata.constant_data["f_record"]))
    header = json.loads(text.replace('"linear":', '"class":'))
    renamed = with_constant(idata.copy(), "f_record", packed(1, header))
    found = bnp.predict(renamed, "f", term="class")
    np.testing.assert_array_equal(found, bnp.predict(idata, "f", term="linear"))


@every_format
def test_a_users_class_does_not_replace_ours(version, own_classes):
    @dataclass(frozen=True, eq=False)
    class Linear(bnp.processes.Process):
        scale: object = None

    idata = saved(version, "zoned")
    np.testing.assert_allclose(bnp.predict(idata, "f"), idata["expected"]["fitted"], atol=1e-6)
    own = Linear.restore({"domain": None, "active_dims": None, "scale": 2.0})
    assert type(decode(encode(own, "record"), "record")) is Linear


@every_format
def test_a_users_class_that_is_not_defined_is_named(version, monkeypatch):
    monkeypatch.setattr(Storable, "user_classes", {})
    with pytest.raises(ValueError, match=r"your own class Cauchy.*Define or import it"):
        bnp.predict(saved(version, "own_process"), "f")


def test_arrays_take_no_more_room_than_their_numbers():
    sites = np.random.default_rng(0).uniform(size=(2_000, 2))
    with pm.Model() as model:
        bnp.Latent("f", bnp.Matern(1.5, 3, 1), sites, solver="exact")
    assert model["f_record"].data.nbytes < 2_000
    assert np.isin(sites, model["f_record_floats"].data).all()


DAMAGE = {
    "cut short": lambda values: values[: len(values) // 3],
    "an entry changed": lambda values: values + (np.arange(len(values)) == 3).astype(values.dtype),
    "reversed": lambda values: np.r_[values[:1], values[:0:-1]],
    "empty": lambda values: values[:0],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("version", "name"),
    [(1, "f_record"), (2, "f_record"), (2, "f_record_floats"), (2, "f_record_integers")],
)
def test_a_damaged_record_is_called_so(version, name, damage):
    idata = saved(version, "dates")
    with_constant(idata, name, DAMAGE[damage](idata.constant_data[name].values.ravel()))
    with pytest.raises(ValueError, match="'f_record' in constant_data is damaged"):
        bnp.predict(idata, "f")


def test_a_record_that_lost_its_arrays_is_called_damaged():
    with pytest.raises(ValueError, match="is damaged"):
        bnp.predict(with_constant(saved(2, "dates"), "f_record_floats", None), "f")


@pytest.mark.parametrize(
    ("version", "change"), [(FORMAT + 1, {}), (FORMAT, {"version": 99}), (FORMAT, {"tag": "new"})]
)
def test_a_newer_file_asks_for_an_upgrade(version, change):
    idata = saved(FORMAT, "dates")
    header = header_of(idata.constant_data["f_record"]) | change
    with pytest.raises(ValueError, match="Upgrade pymc_bnp"):
        bnp.predict(with_constant(idata, "f_record", packed(version, header)), "f")


def test_draws_survive_zarr(tmp_path):
    idata = saved(FORMAT, "groups")
    idata.drop_nodes("sample_stats").to_zarr(tmp_path / "fit.zarr", consolidated=False)
    opened = xr.open_datatree(tmp_path / "fit.zarr", engine="zarr", consolidated=False)
    np.testing.assert_allclose(bnp.predict(opened, "f"), idata["expected"]["fitted"], atol=1e-6)
