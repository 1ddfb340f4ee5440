"""Conditions and rule sets: how trees and rule learners state what they found."""

from covey._logic.condition import Condition, merged
from covey._logic.rule import Rule
from covey._logic.rule_set import RuleSet
from covey._logic.text import shown

__all__ = ["Condition", "Rule", "RuleSet", "merged", "shown"]
