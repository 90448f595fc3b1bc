"""What a check saw beside its tree. That decides how much its pass says about a fresh checkout."""

from eventplan.domain.wording import count, some
from eventplan.domain.work import Value


class Sight(Value, frozen=True, kw_only=True):
    """It is `clean` if all that it `borrowed` are folders that `include` names."""

    clean: bool
    borrowed: list[str] = []
    # How many ignored files, such as `.env`, it saw outside those folders, and the first few.
    file_count: int = 0
    files: list[str] = []
    # The install steps that eventplan ran for it, as the plan has none.
    inferred: list[str] = []

    def describe(self, names_files: bool = True) -> str:
        words = "clean" if self.clean else f"borrowed {some(self.borrowed)}"
        extras = []
        if self.clean and self.borrowed:
            extras.append(some(self.borrowed))
        if self.file_count:
            extras.append(self._describe_files(names_files))
        if extras:
            words += f", with {' and '.join(extras)}"
        if self.inferred:
            steps = " and ".join(f"`{line}`" for line in self.inferred)
            words += f"; after the inferred {steps}"
        return words

    def _describe_files(self, names_files: bool) -> str:
        counted = count(self.file_count, "ignored file")
        if not names_files:
            return counted
        named = ", ".join(self.files)
        if self.file_count > len(self.files):
            named += ", …"
        return f"{counted} ({named})"
