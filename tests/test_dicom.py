"""DICOM as a viewer shows it, grouped by patient, with no tag leaving the site."""

import io

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from fedfill.data.entry import UnreadableError
from fedfill.modalities.image.decoding import decode
from tests.consortium import OVER_SITES
from tests.helpers import snapshot
from tests.test_data import load

RAMP = np.array([[0, 900, 1000, 1100, 4000]], np.uint16)
CT = {
    "RescaleSlope": 1,
    "RescaleIntercept": -1000,
    "WindowCenter": [0.5, 500],
    "WindowWidth": [201, 9],
}
ENCODERS = {
    uid.JPEGExtended12Bit: lambda values: imagecodecs.jpeg8_encode(values, 100, bitspersample=12),
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(values, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
    uid.HTJ2KLossless: imagecodecs.htj2k_encode,
}


def dicom(values, meaning="MONOCHROME2", compressed=None, **tags):
    scan = Dataset()
    scan.SOPClassUID = uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(values, meaning, 8 * values.itemsize)
    scan.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if compressed == uid.RLELossless:
        scan.compress(compressed)
    elif compressed:
        scan.PixelData = encapsulate([bytes(ENCODERS[compressed](values))])
        scan.file_meta.TransferSyntaxUID = compressed
    scan.update(tags)
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def item(**tags):
    (made := Dataset()).update(tags)
    return [made]


def table(first, bits, entries, word="<u2"):
    (made,) = item()
    made.add_new("LUTDescriptor", "US", [len(entries), first % 2**16, bits])
    if word:
        made.add_new("LUTData", "OW", np.array(entries, word).tobytes())
    else:
        made.add_new("LUTData", "US", entries)
    return [made]


EVEN = [0, 57, 64, 70, 255]  # RAMP over its own range
SIGNED = RAMP.astype(np.int16) - 1000
STEPS = np.arange(4001) / 4000
IN_GROUPS = {
    "SharedFunctionalGroupsSequence": item(
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1000)
    ),
    "PerFrameFunctionalGroupsSequence": item(
        FrameVOILUTSequence=item(WindowCenter=0.5, WindowWidth=201)
    ),
}
SHOWN = {
    "modality table": (dicom(RAMP, ModalityLUTSequence=table(0, 12, 4000 - np.arange(4001))),
                       255 - np.array(EVEN)),
    "8-bit table": (dicom(RAMP, VOILUTSequence=table(0, 8, 255.4 * STEPS)), EVEN),
    "packed table": (dicom(RAMP, VOILUTSequence=table(0, 8, 255.4 * STEPS, "u1")), EVEN),
    "12 bits of 16": (dicom(RAMP, VOILUTSequence=table(0, 16, 4095 * STEPS)), EVEN),
    "dim table": (dicom(RAMP, VOILUTSequence=table(0, 16, 32767 * STEPS)), np.array(EVEN) / 2),
    "signed table": (dicom(SIGNED, VOILUTSequence=table(-1000, 12, 4095 * STEPS)), EVEN),
    "groups": (dicom(RAMP, **IN_GROUPS), [0, 0, 128, 255, 255]),
    "padding": (dicom(RAMP, PixelPaddingValue=4000), [0, 209, 232, 255, 0]),
    "inverted padding": (dicom(RAMP, "MONOCHROME1", PixelPaddingValue=0), [0, 255, 247, 239, 0]),
    "range of padding": (dicom(SIGNED, PixelPaddingValue=-2000, PixelPaddingRangeLimit=-100),
                         [0, 0, 0, 8, 255]),
    "inverse shape": (dicom(RAMP, PresentationLUTShape="INVERSE"), 255 - np.array(EVEN)),
    "empty tags": (dicom(RAMP, RescaleSlope=None, RescaleIntercept=None, WindowWidth=None), EVEN),
}  # fmt: skip


@pytest.mark.parametrize("name", SHOWN)
def test_tables_groups_and_padding_are_applied(name):
    content, shown = SHOWN[name]
    assert np.asarray(decode(content))[0, :, 0] == pytest.approx(shown, abs=1)


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_compressed_scans_look_as_plain_ones_do(syntax):
    values = np.arange(0, 4096, 4, np.uint16).reshape(32, 32)
    tags = {"BitsStored": 12, "HighBit": 11, "WindowCenter": 2048, "WindowWidth": 4096}
    plain, packed = (np.array(decode(dicom(values, compressed=c, **tags))) for c in (None, syntax))
    assert np.abs(plain.astype(int) - packed).max() <= (syntax == uid.JPEGExtended12Bit)


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (dicom(RAMP, **CT), [0, 0, 128, 255, 255]),
        (dicom(RAMP, "MONOCHROME1", **CT), [255, 255, 128, 0, 0]),
        (dicom(RAMP, compressed=uid.RLELossless), [0, 57, 64, 70, 255]),
        (
            dicom(RAMP.astype(np.int16) - 1000, WindowCenter=0.5, WindowWidth=401),
            [0, 64, 128, 191, 255],
        ),
        (dicom(RAMP, VOILUTSequence=table(999, 8, [10, 20, 255], None)), [10, 10, 20, 255, 255]),
        (dicom(np.full((1, 2, 3), 77, np.uint8), "RGB"), [77, 77]),
    ],
    ids=["window", "inverted", "no window", "signed", "table", "colour"],
)
def test_windows_and_inversion_are_applied(content, shown):
    assert np.asarray(decode(content))[0, :, 0] == pytest.approx(shown, abs=1)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (dicom(np.stack([RAMP, RAMP])), "several frames"),
        (dicom(RAMP)[:-4], "cannot be decoded"),
        (dicom(RAMP, Rows=60_000, Columns=60_000), "limit of 64,000,000 pixels"),
    ],
    ids=range(3),
)
def test_other_dicom_is_refused(content, why):
    with pytest.raises(UnreadableError, match=why):
        decode(content)


def test_half_a_compressed_picture_is_refused(monkeypatch):
    whole = ENCODERS[syntax := uid.JPEGLosslessSV1]
    monkeypatch.setitem(ENCODERS, syntax, lambda values: whole(values)[:-100])
    with pytest.raises(UnreadableError, match="cut short"):
        decode(dicom(np.arange(1024, dtype=np.uint16).reshape(32, 32), compressed=syntax))


@pytest.fixture
def scans(tmp_path, digits):
    for number, entry in enumerate(digits):
        tags = {
            "PatientID": f"Zq7id{number % 30}",
            "PatientName": "Zq7name",
            "StudyDescription": "Zq7",
        }
        (folder := tmp_path / "scans" / entry.label).mkdir(parents=True, exist_ok=True)
        name = (f"{number}.dcm", f"IM{number}", f"1.2.840.{number}")[number % 3]
        (folder / name).write_bytes(dicom(np.asarray(decode(entry.content).convert("L")), **tags))
    return tmp_path / "scans"


def test_no_patient_straddles_a_split(scans, digits):
    data = load(scans, "data.validation_fraction=0.3")
    parts = [
        [each.train for each in data.clients.values()],
        [each.validation for each in data.clients.values()],
        [data.test],
    ]
    patients = [{entry.group for each in part for entry in each.entries} for part in parts]
    assert sum(len(each) for part in parts for each in part) == len(digits)
    assert all(patients)
    assert sum(map(len, patients)) == len(set.union(*patients)) == 30


def test_no_tag_leaves_a_site(scans, consortium, train, tmp_path):
    sent = []

    def watching(respond, call, request):
        sent.append((reply := respond(call, request)).to_bytes())
        return reply

    consortium.site("chalk", scans, watching)
    train(tmp_path / "run", *OVER_SITES, "clients.per_round=1", "rounds=1", "history.enabled=false")
    assert any(b"digit" in reply for reply in sent)  # its captions
    assert not any(b"Zq7" in each for each in [*sent, *snapshot(tmp_path / "run").values()])
