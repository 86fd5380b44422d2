"""Select a file's design and label arrays by name and shape, without reading their values."""

import math
from dataclasses import dataclass

from tilenas.datasets.user.readers.blocks import (
    DESIGN_NAMES,
    LABEL_NAMES,
    MIN_PIXELS,
    Layout,
    format_list,
    format_shape,
    normalise_name,
)
from tilenas.datasets.user.readers.containers import StoredArray
from tilenas.datasets.user.readers.names import find_complex_components, parse_split_name
from tilenas.utils.errors import InputError

_FLAT_NAMES = DESIGN_NAMES - {"img", "image"}  # a matrix with such a name is a single image


@dataclass(frozen=True)
class ArraySelector:
    """Named arrays, and the file's name for messages."""

    name: str
    arrays: dict[str, StoredArray]

    def _group_by_split(self, layout: Layout) -> dict[int | None, dict[str, str]]:
        """Each split's arrays, keyed by name without the split; the key None holds unsplit designs."""
        unsplit: dict[int | None, dict[str, str]] = {None: {name: name for name in self.arrays}}
        groups: dict[int | None, dict[str, str]] = {}
        for name in self.arrays:
            split_index, stem = parse_split_name(name)
            groups.setdefault(split_index, {})[stem] = name
        split_groups = {
            split_index: groups[split_index]
            for split_index in range(3)
            if self._find_design_candidates(groups.get(split_index, {}), layout)
        }
        is_named = layout.designs in self.arrays
        if 0 not in split_groups and not (is_named and not layout.labelled):
            # X beside X_test holds the training rows.
            unsuffixed = groups.get(None, {})
            designs = {name.casefold() for name in self._find_design_candidates(unsuffixed, layout)}
            if is_named:
                designs &= {parse_split_name(str(layout.designs))[1].casefold()}
            held_out: dict[int | None, dict[str, str]] = {
                split_index: names
                for split_index, names in split_groups.items()
                if designs & set(map(str.casefold, names)) and len(names) > layout.labelled
            }
            if held_out:
                return {0: unsuffixed, **held_out}
        if is_named and (layout.expected_shape or parse_split_name(str(layout.designs))[0] is None):
            return unsplit
        return unsplit if len(split_groups) < 2 else dict(split_groups.items())

    def _find_design_candidates(self, names: dict[str, str], layout: Layout) -> list[str]:
        numeric = {name: self.arrays[name].shape for name in names.values() if self._is_numeric(name)}
        stacks = [name for name, shape in numeric.items() if len(shape) in (3, 4) and sorted(shape)[-2] >= 3]
        flat = [
            name
            for name, shape in numeric.items()
            if shape == layout.expected_shape
            or (
                len(shape) == 2
                and (
                    layout.accepts_pixel_count(shape[1])
                    or (layout.accepts_pixel_count(shape[0]) and shape[1] > shape[0])
                )
            )
            or (len(shape) == 2 and max(shape) >= MIN_PIXELS and normalise_name(name) in _FLAT_NAMES)
        ]
        matching = [
            name
            for name in stacks
            if layout.expected_shape
            and any(
                layout.accepts_pixel_count(math.prod(design_shape))
                for design_shape in (numeric[name][1:], numeric[name][:-1])
            )
        ]
        return matching or stacks or flat

    def _is_numeric(self, name: str) -> bool:
        return self.arrays[name].dtype.kind in "biuf"

    def _select_array(
        self,
        role: str,
        given: str | None,
        names: dict[str, str],
        candidates: list[str],
        has_option: bool = True,
    ) -> str:
        """The array named `given`, else the only candidate, else the only one with a standard name."""
        if given is not None:
            stem = parse_split_name(given)[1]
            folded = {key.casefold(): name for key, name in names.items()}
            found = names.get(given) or names.get(stem) or folded.get(stem.casefold())
            if found is None:
                raise InputError(
                    f"{self.name} has no array {given!r} for the {role}; {self._describe_contents()}"
                )
            return found
        standard_names = DESIGN_NAMES if role == "designs" else LABEL_NAMES
        named = [name for name in candidates if normalise_name(parse_split_name(name)[1]) in standard_names]
        for choices in (candidates, named):
            if len(choices) == 1:
                return choices[0]
        if candidates:
            problem = f"several arrays that could be the {role} ({format_list(candidates)})"
        else:
            problem = "no stack of designs, such as Nx16x16" if role == "designs" else "no labels"
        advice = f"add --data.{role} NAME" if has_option else "keep only the labels in it"
        if not candidates:
            advice += " or FILE" if role == "labels" else ", and --data.shape [rows,columns] for flat rows"
        raise InputError(f"{self.name} has {problem}; {self._describe_contents()}; {advice}")

    def _describe_contents(self) -> str:
        by_size = sorted(
            self.arrays.items(), key=lambda item: (item[0].count("/"), -math.prod(item[1].shape))
        )
        kinds = {"U": "text", "S": "text", "O": "objects", "V": "records"}
        described = [
            f"{name} ({format_shape(array.shape)} {kinds.get(array.dtype.kind, array.dtype)})"
            for name, array in by_size
        ]
        return f"it holds {format_list(described, 8) or 'no arrays'}"

    def _select_label_arrays(
        self, given: str | None, names: dict[str, str], candidates: list[str], has_option: bool = True
    ) -> tuple[str, str | None]:
        """The array of the labels, or the arrays of their real and imaginary parts."""
        if given is not None and given not in names and "," in given:
            candidates = [self._select_array("labels", name.strip(), names, []) for name in given.split(",")]
            if len(candidates) != 2 or not find_complex_components(candidates):
                raise InputError(f"labels must be one array, or two named like real,imag; got {given!r}")
        elif given is not None:
            candidates = []
        if len(candidates) != 2 or not (components := find_complex_components(candidates)):
            return self._select_array("labels", given, names, candidates, has_option), None
        real, imaginary = (candidates[indices[0]] for indices in components)
        if self.arrays[real].shape != self.arrays[imaginary].shape or not all(
            map(self._is_numeric, candidates)
        ):
            raise InputError(
                f"{real} and {imaginary} must be real numbers of one shape; {self._describe_contents()}"
            )
        return real, imaginary
