import numpy as np

from treb.study.results import heat_map, save_figure


def test_a_heat_map_has_rows_across_epochs_down_and_is_darker_for_lower(tmp_path):
    errors = {
        "index": 3,
        "name": r"$\notacommand{$ 体重",
        "measure": "absolute error",
        "row_stride": 25,
        "epochs": [6, 7],
        "errors": [[4, 3, None], [2, 0, None]],
    }
    figure = heat_map(errors)
    save_figure(figure, tmp_path / "map.png")  # which would fail if the name were read as mathematics
    axes = figure.axes[0]
    assert axes.get_title() == f"Column 3: {errors['name']}"
    assert {"0", "25", "50"} <= {label.get_text() for label in axes.get_xticklabels()}
    assert axes.get_ylim() == (7.5, 5.5)
    brightness = axes.images[0].to_rgba(np.array([[0.0, 2, 3]]))[0, :, :3].sum(axis=1)
    assert (np.diff(brightness) > 0).all()
