"""What a traced function sees outside its arguments: globals, closures, attributes and NumPy itself.

The function and its helpers run as copies whose globals and closures hand out stand-ins. That catches the calls that
NumPy's protocols miss, such as `np.zeros(x.shape)`, and records every read as a guard. Nothing shared is patched, so
other threads are not affected.
"""
