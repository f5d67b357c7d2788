"""Under `run`, a write through a tensor or through its NumPy array reaches the other."""


def test_writes_reach_the_other_side(run):
    run("""
        import numpy as np, torch
        array = np.zeros(3, np.float32)
        first, second = torch.from_numpy(array), torch.as_tensor(array[1:])
        tail, before = first[1:], first + 1
        array[1] = 5
        assert tail.tolist() == second.tolist() == [5, 0] and before.tolist() == [1, 1, 1]
        first.add_(1)
        tail[1] = 7
        assert array.tolist() == [1, 6, 7] and second.tolist() == [6, 7]

        grid = torch.zeros(2, 2)
        column, whole, copy = grid[:, 1].numpy(), np.asarray(grid), np.array(grid)
        grid.numpy()[0, 0] = 1
        column[1] = 2
        assert grid.tolist() == whole.tolist() == [[1, 0], [0, 2]] and not copy.any()

        def filled():
            array = np.zeros(2, np.int16)
            tensor = torch.from_numpy(array)
            array[:] = 3
            return tensor
        assert filled().tolist() == [3, 3]

        copies = torch.tensor(array), torch.as_tensor(array, dtype=torch.float64), first.clone()
        array[:] = 0
        assert [x.tolist() for x in copies] == [[1, 6, 7]] * 3
    """)


def test_halves_are_shared_and_loaded_as_they_are(run):
    run("""
        import numpy as np, safetensors.numpy, torch
        x = torch.zeros(20_000, dtype=torch.bfloat16)
        array = x.numpy()
        array[7] = 3
        assert x[7].item() == 3
        safetensors.numpy.save_file({"x": array[7:9]}, "file")
        found = torch.load("file")["x"]
        assert found.dtype is torch.bfloat16 and found.tolist() == [3, 0]
    """)


def test_training_reaches_an_array_and_sees_its_changes(run):
    run("""
        import numpy as np, torch
        for wrap in (lambda step: step, torch.compile):
            weights, slope = np.zeros(2, np.float32), np.ones(2, np.float32)
            parameter = torch.nn.Parameter(torch.from_numpy(weights))
            factor = torch.from_numpy(slope)
            optimizer = torch.optim.SGD([parameter], lr=1)
            @wrap
            def step():
                optimizer.zero_grad()
                (parameter * factor).sum().backward()
                optimizer.step()
            for count in range(1, 6):
                slope[1] = count
                step()
                assert weights.tolist() == [-count, -count * (count + 1) / 2], (wrap, count)
    """)


def test_a_large_array_is_right_or_loud_and_quiet_if_nothing_depends_on_it(run):
    run("""
        import numpy as np, pytest, torch
        def well_used():
            array = np.zeros((4000, 4000), np.float32)
            tensor = torch.from_numpy(array)
            for row in range(100):
                tensor[row, 0].item()
            return array, tensor

        array, tensor = well_used()
        array += 1
        assert tensor[0, 0].item() == 1
        array[0, 0] = 2
        assert tensor[0, 0].item() == 2

        array, tensor = well_used()
        array[0, 0] = 2
        with pytest.warns(RuntimeWarning, match="may have been used with the old values"):
            tensor[0, 0].item()
            del tensor

        array, tensor = well_used()
        array += 1
    """)


def test_an_array_that_nothing_holds_is_let_go(run):
    run("""
        import numpy as np, torch
        from cldiff.tensors.storage import Storage
        tensor = torch.from_numpy(np.zeros((2, 2))[0])
        tensor.numpy()[0] = 1
        assert tensor.tolist() == [1, 0] and type(tensor._storage) is Storage
    """)
