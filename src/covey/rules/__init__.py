"""Classifiers that are sets of if-then rules, on tables of any column types."""

from covey._logic import Condition, Rule, RuleSet
from covey.rules._c45 import C45Rules
from covey.rules._cn2 import CN2
from covey.rules._one_r import OneR, ZeroR
from covey.rules._ripper import RIPPER

__all__ = ["CN2", "RIPPER", "C45Rules", "Condition", "OneR", "Rule", "RuleSet", "ZeroR"]
