"""What tokens cost, by the price list of genai-prices."""

from collections.abc import Mapping


def price(counts: Mapping[str, int], model: str | None) -> float | None:
    """In US dollars. None for a model that is not listed."""
    if model is None or "input_tokens" not in counts or "output_tokens" not in counts:
        return None
    from genai_prices import Usage, calc_price

    read = counts.get("cached_read_tokens", 0)
    written = counts.get("cached_write_tokens", 0)
    output = counts["output_tokens"]
    sent = counts["input_tokens"] + read + written
    # Agents differ in whether input includes what was cached, and output what was thought. The total tells.
    total = counts.get("total_tokens", sent + output)
    sent = max(min(sent, total - output), read + written)
    output = max(output, total - sent)
    usage = Usage(input_tokens=sent, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output)
    try:
        return float(calc_price(usage, model.rpartition("/")[2].partition("[")[0]).total_price)
    except LookupError:
        return None
