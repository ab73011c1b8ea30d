Release_0_1_0 = [ Version = 1; Hold = 3; Retry = 2; First = 1024; From = 2048; To = 3000; Slot = 3000; Pass = "9f2c01ab" ]
Release_0_2_0 = [ Version = 1; Hold = 3; Retry = 2; First = 1024; From = 2048; To = 3000; Slot = 3000; Pass = "9f2c01ab"; Time = 1798718400; Basis = "checked"; GaveUp = 4 ]
