"""The checks that are quick, since they start no process."""

from ocmo.checks import checks_for

NEW_PROCESS = "no_kernel_loads_after_warm_up"


def faults_in_this_process(thing):
    faults = []
    for name, run in checks_for(thing):
        if name != NEW_PROCESS:
            try:
                run()
            except AssertionError as error:
                faults.append(str(error))
    return faults
