"""The parameters in a log, as defaults for a replay of its controller."""

from paceloop_controller.spec import ControllerSpec
from paceloop_plant.log.reader import RunLog
from paceloop_protocol.errors import InputError, Parameter
from paceloop_protocol.logged_params import LoggedParams
from paceloop_tools.execution.inspection import inspect_controller


def add_logged_params(controller: ControllerSpec, log: RunLog) -> ControllerSpec:
    """Return `controller` with the parameters of the first controller in `log` as defaults.

    They apply if both have the same built-in, class or file name, as far as `controller` declares
    them. Raise `InputError` if it needs one whose value is not in the log.
    """
    first = next(log.iter_rows("controllers"), None)
    if not first or _get_short_name(first["controller"]) != _get_short_name(controller.name):
        return controller
    values, omitted = LoggedParams.from_json(first["params"])
    if controller.is_program or not {*values, *omitted} - controller.params.keys():
        return controller
    declared = inspect_controller(controller)
    for key in filter(declared.has_parameter, omitted):
        if key not in controller.params:
            reason = f"{log.directory} does not hold the value of {key}; give it in "
            raise InputError(reason, Parameter("params"))
    defaults = {key: value for key, value in values.items() if declared.has_parameter(key)}
    return controller.with_params(defaults | dict(controller.params))


def _get_short_name(name: str) -> str:
    return name.rpartition(":")[2].rpartition("/")[2].lower()
