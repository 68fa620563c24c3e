"""Why an offering may not be used. The chooser finds these, and jobs' comments and `why` tell them."""

from enum import Enum


class Bar(Enum):
    """A reason not to use an offering, whatever its capacity. Each value is what people are told."""

    MISFIT = "never launched: {}"
    SET_ASIDE = "set aside for a day, or until `try` passes it. {}"
    NODESET_OPENED = "the whole nodeset has been opened"
    NO_SHORTAGE = "the nodeset's own failure is not a shortage"
    OTHER_ZONE = "the job's other VMs are in another zone"
    NO_JOB = "it is only for a job's own nodes"
    NO_GROUP = "it is only for a job of several nodes"
    TOO_LONG = "it is only for a job whose time limit is under seven days"
    OWNER = "the job's comment allows {}"
    NOT_LISTED = "it is not for the job's {}"
    FEATURE = "it may lack a feature that the job asks for"
    ROOM_ELSEWHERE = "the job can start in another nodeset"
    PARTNERS = "the job's other nodes cannot be had in its zone"
    PAID_MEANWHILE = "the job's other VMs would be paid for while it queued"
    TOO_SOON = "a job has to wait {} for its nodes first"
    BUDGET = "the month's budget would not cover the job's time limit"
    ACCOUNT_BUDGET = "the budget of the job's account would not cover its time limit"
    SPENDING_UNKNOWN = "the record of the month's spending has been lost"
    MAX_NODES = "it is at its max_nodes"
