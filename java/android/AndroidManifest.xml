<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="hexcast.runtime">
    <uses-sdk android:minSdkVersion="28" />
    <application>
        <!-- FastRPC, by which Qualcomm's libraries reach the NPU. From Android 12, an app can load it only with this. -->
        <uses-native-library android:name="libcdsprpc.so" android:required="false" />
    </application>
</manifest>
