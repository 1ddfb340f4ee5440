"""Description lengths in bits, for choosing among sets of rules for one class (Quinlan 1995)."""

import math

_REDUNDANCY = 0.5  # many conditions say much the same, so a rule costs less than its raw bits


def subset_bits(whole: float, chosen: float, chance: float) -> float:
    """To name `chosen` of `whole` things, each of which the receiver expects with this chance."""
    chance = min(max(chance, 1e-12), 1 - 1e-12)
    return -chosen * math.log2(chance) - (whole - chosen) * math.log2(1 - chance)


def rule_bits(conditions: int, possible: float) -> float:
    if not conditions:
        return 0.0
    count = math.log2(conditions)
    count += 2 * math.log2(count) if conditions > 1 else 0
    possible = max(possible, conditions + 1)
    return _REDUNDANCY * (count + subset_bits(possible, conditions, conditions / possible))


def exception_bits(covered: int, uncovered: int, false: int, missed: int, balance: float) -> float:
    """To name the errors. `balance` is the share of them that is expected to be false alarms."""
    errors = false + missed
    if covered > uncovered:
        alarm_rate, miss_rate = balance * errors / covered, missed / max(uncovered, 1)
    else:
        alarm_rate, miss_rate = false / max(covered, 1), (1 - balance) * errors / max(uncovered, 1)
    return (
        math.log2(covered + uncovered + 1)
        + subset_bits(covered, false, alarm_rate)
        + subset_bits(uncovered, missed, miss_rate)
    )
