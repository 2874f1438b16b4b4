"""The search proposes, and the code here proves. These are the names that a solver of your own needs."""

from lipopt.certificates.certificate import CAP, Blend, Certificate, Choice
from lipopt.certificates.check import certify

__all__ = ["CAP", "Blend", "Certificate", "Choice", "certify"]
