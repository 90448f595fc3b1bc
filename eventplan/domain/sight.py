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
        extras = [some(self.borrowed)] * (self.clean and bool(self.borrowed))
        if self.file_count:
            named = ", ".join(self.files) + ", …" * (self.file_count > len(self.files))
            extras.append(count(self.file_count, "ignored file") + f" ({named})" * names_files)
        words += f", with {' and '.join(extras)}" * bool(extras)
        return words + f"; after the inferred {' and '.join(f'`{line}`' for line in self.inferred)}" * bool(
            self.inferred
        )
