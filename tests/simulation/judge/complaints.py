"""A complaint names the rule that was broken."""


class Complaint(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, detail=""):
    if not holds:
        raise Complaint(rule, detail)
