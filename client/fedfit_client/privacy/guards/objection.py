class Objection(Exception):
    """A guard's no: the rule's name, a colon, the cause and what the analyst can do.

    The door turns it into `Refused`, so it must not quote the data.
    """
