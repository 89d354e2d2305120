import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fedscan import api
from fedscan.config.bundled import bundled
from fedscan.config.document import apply_settings, validated
from fedscan.config.site import Policy, load_site_file
from fedscan.config.study import Study, load_study
from fedscan.errors import FedscanError, RunError, StudyError


@pytest.mark.parametrize("path", sorted(bundled("jobs").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_studies_are_found_by_name_and_encrypted(path):
    assert load_study(path.stem) == load_study(path) and load_study(path).encryption


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("round=3", "unknown key 'round'. Did you mean 'rounds'"),
        ("model.nam=unet", "Did you mean 'name'"),
        ("strategy=fedavgg", "Did you mean 'fedavg'"),
        ("rounds=0", "'rounds' cannot be '0'"),
        ("rounds=many", "'rounds' cannot be 'many'"),
        ("image_size=100", "multiple of 32"),
        ("optimizer.learning_rate=nan", "finite"),
        ("dataset=../x", "Use only letters"),
        ("labels=[a, A]", "twice"),
        ("task=classification", "at least two 'labels'"),
        ("classification.patch_size=64", "names no task, so it would train segmentation"),
        ("balance=smote", "needs a classifier"),
        ("pruning.after_round=10", "no round to fine-tune"),
        ("model.name=hf-hub:someone/model", "Use only letters"),
        ("rounds", "KEY=VALUE"),
        ("labels=" + "[" * 500, "nests more than"),
    ],
)
def test_mistakes_are_named(setting, message):
    with pytest.raises(StudyError, match=message):
        load_study("demo", [setting])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_study_reads_the_same_as_people_type_it(tmp_path, encoding):
    path = tmp_path / "s.yaml"
    text = "Dataset: 007\r\nBatch size: 4\r\nSTRATEGY: FedBN\r\nLabels: [No, Bénin]\r\nEncryption: No\r\nseed:\r\n"
    path.write_bytes((text + "Optimizer: {learning-rate: 1e-3}").encode(encoding))
    assert (
        load_study(path).model_dump()
        == Study(
            name="s", dataset="007", batch_size=4, strategy="fedbn", labels=("no", "bénin"), encryption=False
        ).model_dump()
    )


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "s.yaml").write_text("dataset: d\nrounds: 2\nRounds: 3")
    with pytest.raises(StudyError, match="'rounds' is given twice"):
        load_study(tmp_path / "s.yaml")


@given(st.sampled_from(sorted(Study.model_fields)), st.text("[]{}:,-. \n'\"ab01!&*#", max_size=12))
def test_any_setting_gives_a_study_or_a_clear_error(key, text):
    try:
        assert isinstance(validated(Study, apply_settings({"dataset": "d"}, [f"{key}={text}"]), "file"), Study)
    except FedscanError as error:
        assert "file" in str(error) or key in str(error)


def test_resuming_allows_more_rounds_and_names_any_other_change():
    earlier = load_study("demo")
    longer = load_study("demo", ["rounds=99"])
    longer.refuse_changes_from(earlier.record())
    assert longer.fingerprint == earlier.fingerprint != load_study("demo", ["seed=1"]).fingerprint
    with pytest.raises(StudyError, match=r"model\.width was 8 and is now 4; rounds was 10 and is now 2"):
        load_study("demo", ["model.width=4", "rounds=2"]).refuse_changes_from(earlier.record())


def test_an_emptied_list_of_approved_studies_approves_none(tmp_path):
    (tmp_path / "site.yaml").write_text("policy:\n  approved_studies:\n  #  - demo-0123")
    with pytest.raises(RunError, match="approved_studies"):
        load_site_file(tmp_path / "site.yaml").policy.admit(load_study("demo"))


def test_the_shipped_site_file_states_the_default_policy():
    assert load_site_file(bundled("provisioning") / "fedscan.yaml").policy == Policy()


@pytest.mark.parametrize(
    ("policy", "settings", "cause"),
    [
        (Policy(), ["encryption=false"], "requires encryption"),
        (Policy(), ["release_model=true"], "does not release"),
        (Policy(approved_studies=[load_study("demo").fingerprint]), ["seed=1"], "approved_studies"),
    ],
)
def test_policy(policy, settings, cause):
    policy.admit(load_study("demo"))
    with pytest.raises(RunError, match=cause):
        policy.admit(load_study("demo", settings))


def test_the_shipped_schema_is_current_and_takes_every_shipped_study():
    assert (bundled("jobs") / "study.schema.json").read_text() == api.schema(), "Run: fedscan schema"
    for path in bundled("jobs").glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(api.schema()))


def test_a_new_study_is_a_shipped_one_under_its_own_name(tmp_path):
    path = api.new(tmp_path / "mine", like="gallbladder-cnn")
    assert (
        load_study(path) == load_study("gallbladder-cnn", ["name=mine"]) and (tmp_path / "study.schema.json").exists()
    )
    with pytest.raises(FedscanError, match="nothing is overwritten"):
        api.new(path)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ("cancer, normal", "cancer"),
        ("tumour, healthy", "tumour"),
        ("positive, negative", "positive"),
        ("abnormal, normal", "abnormal"),
        ("yes, no", "yes"),
        ("cancer, no_cancer", "cancer"),
        ("malignant, non-malignant", "malignant"),
        ("benign, normal", "benign"),
        ("malignant nodule, benign nodule", "malignant nodule"),
        ("invasive carcinoma, carcinoma in situ, normal", "invasive carcinoma, carcinoma in situ"),
        ("invasive carcinoma, carcinoma in situ", ""),
        ("basal cell carcinoma, melanoma, nevus", ""),
        ("small cell carcinoma, non-small cell carcinoma", ""),
        ("cancer, precancerous, normal", ""),
        ("cancer, cancer-free", "cancer"),
        ("carcinoma, gallstones, adenomyomatosis", "carcinoma"),
        ("left, right", ""),
        ("normal, viral, bacterial", ""),
    ],
)
def test_the_positive_class_is_taken_only_where_the_names_settle_it(labels, positive):
    assert ", ".join(Study(dataset="d", task="classification", labels=labels.split(", ")).positive) == positive


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_few_chinese_letters_are_not_taken_for_another_encoding(tmp_path, encoding):
    text = "dataset: mine\nlabels: [绘傅稗胯绘傅稗]\n" + "# A comment of some length.\n" * 10
    (tmp_path / "study.yaml").write_text(text, encoding)
    assert load_study(tmp_path / "study.yaml").labels == ("绘傅稗胯绘傅稗",)
