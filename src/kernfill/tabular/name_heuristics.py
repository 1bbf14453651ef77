"""Heuristics on column names for type inference. Callers also check the column's values."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

# A digit ends a word, but two letters and a digit form one symbol: "NO2" does not match "no".
_WORD_PATTERN = re.compile(r"(?<![A-Za-z])(?!(?i:id))[A-Za-z]{2}\d|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEY_WORDS = {"id", "uid", "uuid", "guid", "key", "pk", "rowid", "rownames", "seqn", "mrn"}
_NUMBER_WORDS = {"no", "nr", "num", "number"}
_PERSON_WORDS = {"subject", "subj", "patient", "participant", "respondent", "customer", "person"}
_ROLE_WORDS = _PERSON_WORDS | {
    "client", "employee", "user", "member", "student", "pupil", "teacher", "doctor", "physician",
    "surgeon", "nurse", "author", "owner", "manager", "contact", "passenger", "driver", "player",
    "mother", "father", "parent", "child", "spouse", "applicant", "donor", "guest", "staff",
}  # fmt: skip
_COUNTER_WORDS = _PERSON_WORDS | _NUMBER_WORDS | {
    "index", "idx", "row", "record", "serial", "code", "unnamed", "case", "account", "ref",
}  # fmt: skip
_NAME_PREFIXES = {
    "first", "last", "full", "given", "family", "middle", "maiden", "sur", "fore", "nick",
}  # fmt: skip
_PERSONAL_NUMBER_WORDS = {
    "mrn", "ssn", "phone", "telephone", "tel", "mobile", "cellphone", "fax", "email", "mail",
    "passport", "iban", "npi", "nhs", "socialsecurity", "medicalrecord", "creditcard", "address",
}  # fmt: skip
_PERSONAL_NAME_WORDS = {f"{prefix}name" for prefix in _NAME_PREFIXES | _ROLE_WORDS}
_PERSONAL_KEY_WORDS = {
    f"{role}{key}" for role in _ROLE_WORDS for key in (*_NUMBER_WORDS, "id", "code", "key")
}
_PERSONAL_KEY_WORDS |= {"mrn", "ssn", "seqn"}
_POSTCODE_WORDS = {"zip", "zipcode", "postcode", "postalcode", "postal", "plz", "fips", "zcta"}
_CATEGORY_WORDS = _POSTCODE_WORDS | {
    "city", "town", "village", "municipality", "county", "district", "province", "state", "region",
    "country", "nation", "nationality", "neighborhood", "neighbourhood", "type", "category",
    "class", "species", "breed", "brand", "make", "manufacturer", "team", "school", "department",
    "language", "occupation", "industry", "genre", "diagnosis", "drug", "product", "color",
    "colour",
}  # fmt: skip
_MEASUREMENT_WORDS = {
    "x", "y", "t", "year", "month", "week", "day", "hour", "minute", "second", "time", "step",
    "period", "age", "rank", "depth", "dose", "level", "epoch", "height", "weight", "length",
    "size", "distance", "temp", "temperature", "speed", "score", "wavelength", "quarter", "date",
}  # fmt: skip
_TIME_WORDS = {
    "t", "time", "timestamp", "timepoint", "date", "datetime", "year", "yr", "quarter", "month",
    "week", "wk", "day", "hour", "minute", "second", "visit", "wave", "period", "step", "occasion",
    "session", "round", "trial", "cycle", "epoch", "tick", "season", "semester", "frame",
}  # fmt: skip
_GROUP_WORDS = _ROLE_WORDS | {
    "group", "grp", "cluster", "unit", "site", "station", "sensor", "device", "machine", "series",
    "school", "class", "classroom", "hospital", "clinic", "centre", "center", "ward", "household",
    "hh", "family", "firm", "company", "store", "shop", "ticker", "symbol", "plot", "block",
    "lot", "farm", "herd", "litter", "animal", "pig", "rat", "mouse", "cow", "chick", "dog", "tree",
    "plant", "individual", "entity", "country", "state", "county", "district", "region", "city",
    "village", "team", "study", "location", "batch", "psu", "pid", "sid", "idcode",
}  # fmt: skip


@dataclass(frozen=True)
class ColumnName:
    """A column name as lower-case words: "PatientID" and "patient_id_2" give the same `words`."""

    words: tuple[str, ...]

    @classmethod
    def from_name(cls, name: Hashable) -> "ColumnName":
        if not isinstance(name, str):
            return cls(())
        words = _WORD_PATTERN.findall(name) if name.strip() else ["unnamed"]
        return cls(tuple(word.lower() for word in words))

    @property
    def _last_word(self) -> str:
        return self.words[-1] if self.words else ""

    def _has_final_noun(self, nouns: set[str], *ignored_suffixes: str) -> bool:
        """Test whether `nouns` has the last word, or the last two joined.

        A final word in `ignored_suffixes` is skipped.
        """
        words = self.words[:-1] if self._last_word in ignored_suffixes else self.words
        return bool(nouns & {"".join(words[-1:]), "".join(words[-2:])})

    @property
    def is_key(self) -> bool:
        """Like "id", "store_id" or "RowKey"."""
        return self._last_word in _KEY_WORDS or self.words[:1] == ("id",)

    @property
    def is_counter(self) -> bool:
        """Like "row" or "record_no", which might also be measurements."""
        return self._last_word in _COUNTER_WORDS

    @property
    def is_serial_number(self) -> bool:
        """Like "policy_no" or "account"."""
        return self._last_word in _NUMBER_WORDS | {"account", "serial", "ref", "record"}

    @property
    def is_category_code(self) -> bool:
        """Like "zip" or "dept_code", whose numbers are category labels."""
        return self._last_word == "code" or self._has_final_noun(_POSTCODE_WORDS)

    @property
    def is_category(self) -> bool:
        """Like "city", "zip_code" or "species", whose levels are categories even when rare."""
        return self._has_final_noun(_CATEGORY_WORDS, "name", "code")

    @property
    def is_measurement(self) -> bool:
        """Like "year" or "height_cm", a measurement that may take consecutive integer values."""
        return bool(_MEASUREMENT_WORDS & {word.removesuffix("s") for word in self.words})

    @property
    def has_time_word(self) -> bool:
        """Like "day", "visit_no" or "time_s", which may give the time of a row."""
        return bool(_TIME_WORDS & {word.removesuffix("s") for word in self.words})

    @property
    def is_time_index(self) -> bool:
        """Like "day" or "visit_no", but not "hours" or "visits_per_year", which are amounts."""
        ignored_words = _NUMBER_WORDS | {"id", "index", "point"}
        words = [word for word in self.words if word not in ignored_words]
        return len(words) == 1 and words[0] in _TIME_WORDS

    @property
    def is_group(self) -> bool:
        """Like "nr", "Pig" or "schoolNR", which may identify the group of a row."""
        is_numbered = self.is_key or self.is_category_code or self._last_word in _NUMBER_WORDS
        return (is_numbered or self._last_word in _GROUP_WORDS) and not self.is_time_index

    @property
    def is_personal_name(self) -> bool:
        """Like "name", "surname" or "patient_name", but not "product_name"."""
        joined = "".join(self.words).removesuffix("s")
        return (
            joined in ("name", "fname", "lname")
            or self._has_final_noun(_PERSONAL_NAME_WORDS)
            or joined.removeprefix("name") in _NAME_PREFIXES - {joined}
        )

    @property
    def is_personal_number(self) -> bool:
        """Like "ssn", "home_phone" or "email_address", which might also be yes/no columns."""
        return self._has_final_noun(_PERSONAL_NUMBER_WORDS, *_NUMBER_WORDS)

    @property
    def is_personal_key(self) -> bool:
        """Like "mrn", "patient_id" or a bare "id"."""
        return self.words == ("id",) or self._has_final_noun(_PERSONAL_KEY_WORDS, *_NUMBER_WORDS)

    @property
    def is_person(self) -> bool:
        """A single word such as "subject", under which even small numbers identify people."""
        return len(self.words) == 1 and self._last_word in _PERSON_WORDS

    @property
    def is_person_role(self) -> bool:
        """Like "doctor" or "account_manager", whose text may be people's names."""
        return self._last_word in _ROLE_WORDS

    @property
    def is_identifier(self) -> bool:
        """Whether the name alone suggests an identifier of rows or people, not a measurement."""
        return (
            self.is_key
            or self.is_personal_name
            or self.is_personal_number
            or self.is_personal_key
            or self.is_person
            or (self.is_serial_number and set(self.words) <= _COUNTER_WORDS)
            or self._last_word in ("unnamed", "row")
            or self.words in (("index",), ("idx",))
        )
